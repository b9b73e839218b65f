#include "coordinator/scheduling/scheduler.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "glog/logging.h"

namespace amoeba {
namespace {

constexpr int kDropsToSuspect = 2;
constexpr int kDropsToGiveUp = 6;
// One less if another death would take the last worker.
constexpr int kDeathsToGiveUp = 3;

}  // namespace

int Scheduler::Sequence::end() const {
  return static_cast<int>(tokens.size()) - (request.max_new_tokens == 0);
}

int Scheduler::Sequence::tokens_left() const {
  return prompt_length + request.max_new_tokens -
         static_cast<int>(tokens.size());
}

bool Scheduler::Sequence::suspect() const {
  return record.drops >= kDropsToSuspect || record.deaths > 0;
}

bool Scheduler::Sequence::on_trial() const {
  return suspect() &&
         (computed >= proven || record.drops == kDropsToGiveUp - 1);
}

int Scheduler::Sequence::demand() const {
  return (suspect() && computed < proven ? proven : end()) - computed;
}

int Scheduler::Sequence::source_demand() const {
  return computed == 0 ? static_cast<int>(request.source.size()) : 0;
}

bool Scheduler::Sequence::Append(SampledToken sample, SequenceUpdate& update) {
  tokens.push_back(sample.token);
  if (absl::c_linear_search(request.stop_tokens, sample.token)) {
    update.finish = FinishReason::kStop;
  } else if (tokens_left() == 0) {
    update.finish = FinishReason::kLength;
  }
  update.token = std::move(sample);
  return !update.finish;
}

void Scheduler::AddHome(WorkerId worker, int32_t kv_pages,
                        int32_t spill_slots) {
  homes_.try_emplace(worker, Home{PagePool(kv_pages, spill_slots)});
}

void Scheduler::RemoveHome(WorkerId worker) {
  for (auto it = running_.begin(); it != running_.end();) {
    const auto& [id, sequence] = *it++;
    if (sequence.home == worker) Requeue(id);
  }
  homes_.erase(worker);
}

void Scheduler::Add(SequenceRequest request) {
  const SequenceId id = request.id;
  Sequence sequence;
  sequence.tokens = std::move(request.prompt);
  sequence.prompt_length = static_cast<int>(sequence.tokens.size());
  sequence.request = std::move(request);
  if (sequence.request.max_new_tokens == 0 &&
      (!sequence.request.score_prompt || sequence.end() == 0)) {
    updates_.push_back({.id = id, .finish = FinishReason::kLength});
  } else {
    waiting_.emplace(id, std::move(sequence));
  }
}

// The pages of a step in flight can go back at once: they are not given out
// again before the next plan, and a worker runs its plans in order.
void Scheduler::Cancel(SequenceId id) {
  waiting_.erase(id);
  if (auto node = running_.extract(id)) ReleasePages(node.mapped());
}

void Scheduler::FailAll(const absl::Status& status) {
  while (!running_.empty()) Requeue(running_.begin()->first);
  for (const SequenceId id : std::views::keys(waiting_)) {
    updates_.push_back({.id = id, .status = status});
  }
  waiting_.clear();
}

std::vector<StepPlan> Scheduler::Plan(int max_rows) {
  CHECK(step_.empty());
  for (Sequence& sequence : std::views::values(running_)) ReusePages(sequence);
  GrowRunning();
  AdmitWaiting();
  if (running_.empty()) return {};

  std::vector<StepPlan> plans = PlanRunning(max_rows);
  auto plan = plans.begin();
  for (const Home& home : std::views::values(homes_)) {
    plan->saves = home.pool.saves();
    plan++->restores = home.pool.restores();
  }
  return plans;
}

void Scheduler::Commit(std::span<StepResult> results) {
  ObserveTimes(results);
  auto result = results.begin();
  for (const WorkerId worker : std::views::keys(homes_)) {
    SettleMoves(worker, !result++->moves_failed);
  }
  std::vector<size_t> taken(results.size());
  for (const Slice& slice : step_) {
    const auto samples = std::span(results[slice.rank].samples)
                             .subspan(taken[slice.rank], slice.logit_rows);
    taken[slice.rank] += samples.size();
    if (const auto it = running_.find(slice.id); it != running_.end()) {
      Advance(it->second, slice, samples);
    }
  }
  step_.clear();
}

void Scheduler::ObserveTimes(std::span<const StepResult> results) {
  int rows = 0;
  int drafted = 0;
  bool decoding = true;
  for (const Slice& slice : step_) {
    rows += slice.rows;
    decoding = decoding && slice.rows == 1 && slice.end > 1;
    drafted += static_cast<int>(slice.draft.size());
  }
  // Every rank waits for the moves of all.
  int64_t run_micros = 0;
  int64_t move_micros = 0;
  for (const StepResult& result : results) {
    run_micros = std::max(run_micros, result.run_micros);
    move_micros =
        std::max(move_micros, result.save_micros + result.restore_micros);
  }
  const int64_t micros = run_micros - move_micros;
  if (decoding) {
    draft_budget_.Observe(rows, drafted, micros);
  } else {
    draft_budget_.Interrupt();
  }

  auto result = results.begin();
  for (Home& home : std::views::values(homes_)) {
    const auto saves = static_cast<int>(home.pool.saves().size());
    const auto restores = static_cast<int>(home.pool.restores().size());
    if (!decoding) home.gate.ObservePrefill(rows, micros);
    home.gate.ObserveMoves(saves, restores, *result);
    home.pool.AllowMoves(home.gate.saving(), home.gate.restoring());
    if (result++->moves_failed) {
      counts_.failed_moves += saves + restores;
    } else {
      counts_.saved_pages += saves;
      counts_.restored_pages += restores;
    }
  }
}

void Scheduler::Advance(Sequence& sequence, const Slice& slice,
                        std::span<SampledToken> samples) {
  const SequenceId id = slice.id;
  const bool samples_next = slice.end == std::ssize(sequence.tokens);
  const auto next = samples.last(samples_next ? 1 + slice.draft.size() : 0);
  const auto scores = samples.first(samples.size() - next.size());

  SequenceUpdate update = {.id = id, .cached_tokens = sequence.cached};
  std::ranges::move(scores, std::back_inserter(update.prompt_scores));
  sequence.computed = slice.end;
  counts_.drafted_tokens += std::ssize(slice.draft);
  if (samples_next) {
    size_t accepted = 0;
    while (sequence.Append(std::move(next[accepted]), update) &&
           accepted < slice.draft.size() &&
           sequence.tokens.back() == slice.draft[accepted]) {
      updates_.push_back(
          std::exchange(update, {.id = id, .cached_tokens = sequence.cached}));
      ++accepted;
      ++sequence.computed;
      ++counts_.accepted_tokens;
    }
  } else if (slice.end == sequence.end() && !scores.empty()) {
    update.finish = FinishReason::kLength;
  }

  sequence.proven = std::max(sequence.proven, sequence.computed);
  if (sequence.computed >= sequence.record.lapses_at) sequence.record = {};
  if (SharesPages(sequence)) {
    homes_.at(sequence.home)
        .pool.SetScope(sequence.request.cache_scope.value_or(""));
    sequence.indexed =
        homes_.at(sequence.home)
            .pool.Index(std::span(sequence.tokens).first(sequence.computed),
                        sequence.indexed, sequence.pages);
  }
  if (update.finish) Cancel(id);
  if (!samples.empty()) updates_.push_back(std::move(update));
}

void Scheduler::Drop(std::string_view cause) {
  draft_budget_.Interrupt();
  for (const WorkerId worker : std::views::keys(homes_)) {
    SettleMoves(worker, /*made=*/false);
  }
  for (const Slice& slice : step_) {
    Sequences& holder = running_.contains(slice.id) ? running_ : waiting_;
    const auto it = holder.find(slice.id);
    if (it == holder.end()) continue;
    if (layout_.state_pages > 0) it->second.computed = 0;
    Record& record = it->second.record;
    ++record.drops;
    if (!homes_.contains(slice.home) && slice.end > it->second.proven) {
      ++record.deaths;
    }
    record.lapses_at = std::max(record.lapses_at, slice.end);
    if (record.drops < kDropsToGiveUp &&
        record.deaths < kDeathsToGiveUp - (homes_.size() == 1 ? 1 : 0)) {
      continue;
    }
    updates_.push_back(
        {.id = slice.id,
         .status = absl::AbortedError(absl::StrCat(
             "The request was given up because its steps kept failing. The "
             "last time, ",
             cause))});
    Cancel(slice.id);
  }
  step_.clear();
}

std::vector<SequenceUpdate> Scheduler::TakeUpdates() {
  return std::exchange(updates_, {});
}

Scheduler::HomeLoad Scheduler::load(WorkerId worker) const {
  const auto it = homes_.find(worker);
  if (it == homes_.end()) return {};
  return {it->second.sequences, it->second.pool.used()};
}

int Scheduler::RankOf(WorkerId worker) const {
  return static_cast<int>(std::distance(homes_.begin(), homes_.find(worker)));
}

}  // namespace amoeba
