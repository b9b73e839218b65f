#include "coordinator/scheduler.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <ranges>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "base/round.h"
#include "base/tensor.h"
#include "glog/logging.h"

namespace amoeba {
namespace {

constexpr int kDropsToSuspect = 2;
constexpr int kDropsToGiveUp = 6;
// One less if another death would take the last worker.
constexpr int kDeathsToGiveUp = 3;

// In the choice of a home, this many cached pages outweigh one more sequence.
constexpr int kPagesPerSequence = 16;

// Shares `total` as equally as the demands allow.
std::vector<int> FairShares(std::span<const int> demands, int total) {
  std::vector<int> order(demands.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int i) { return demands[i]; });
  std::vector<int> shares(demands.size());
  int claimants = static_cast<int>(demands.size());
  for (const int i : order) {
    shares[i] = std::min(demands[i], total / claimants--);
    total -= shares[i];
  }
  return shares;
}

// Tells every rank the rows of all.
void CountRows(std::span<StepPlan> plans) {
  std::vector<int32_t> rows(plans.size());
  std::vector<int32_t> source_rows;
  for (size_t rank = 0; rank < plans.size(); ++rank) {
    for (const SequenceChunk& chunk : plans[rank].chunks) {
      rows[rank] += static_cast<int32_t>(chunk.tokens.size());
      if (chunk.source.empty()) continue;
      source_rows.resize(plans.size());
      source_rows[rank] += chunk.source_length;
    }
  }
  for (StepPlan& plan : plans) {
    plan.rank_rows = rows;
    plan.rank_source_rows = source_rows;
  }
}

}  // namespace

int Scheduler::Sequence::end() const {
  return static_cast<int>(tokens.size()) - (request.max_new_tokens == 0);
}

bool Scheduler::Sequence::suspect() const {
  return record.drops >= kDropsToSuspect || record.deaths > 0;
}

int Scheduler::Sequence::demand() const {
  return (suspect() && computed < proven ? proven : end()) - computed;
}

int Scheduler::Sequence::source_demand() const {
  return computed == 0 ? static_cast<int>(request.source.size()) : 0;
}

void Scheduler::AddHome(WorkerId worker, int32_t kv_pages) {
  homes_.try_emplace(worker, Home{PagePool(kv_pages)});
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

  std::vector<StepPlan> plans(homes_.size());
  const auto sequences = std::views::values(running_);
  const auto on_trial = std::ranges::find_if(sequences, [](const Sequence& s) {
    return s.suspect() && s.computed >= s.proven;
  });
  if (on_trial != sequences.end()) {
    PlanRows(*on_trial, std::min((*on_trial).demand(), max_rows), plans);
  } else {
    std::vector<const Sequence*> prefills;
    for (const Sequence* sequence : Runnable(max_rows)) {
      if (sequence->demand() > 1) {
        prefills.push_back(sequence);
      } else if (max_rows > 0) {
        PlanRows(*sequence, 1, plans);
        --max_rows;
      }
    }
    PlanPrefills(prefills, max_rows, plans);
  }
  CountRows(plans);
  return plans;
}

bool Scheduler::SharesPages(const Sequence& sequence) const {
  return prefix_cache_ && layout_.state_pages == 0 &&
         sequence.request.source.empty();
}

std::span<const int32_t> Scheduler::Reusable(const Sequence& sequence) const {
  if (!SharesPages(sequence)) return {};
  const int last = sequence.end() - 1;
  return std::span(sequence.tokens)
      .first(sequence.request.score_prompt ? std::min(sequence.proven, last)
                                           : last);
}

void Scheduler::ReusePages(Sequence& sequence) {
  sequence.indexed =
      homes_.at(sequence.home)
          .pool.Reuse(Reusable(sequence), sequence.indexed, sequence.pages);
  const int skipped =
      std::max(0, sequence.indexed * kPageTokens - sequence.computed);
  reused_tokens_ += skipped;
  sequence.computed += skipped;
  sequence.proven = std::max(sequence.proven, sequence.computed);
}

// Gives each sequence a page for its newest token, taking it from the youngest
// on the same home if need be. The oldest therefore always goes on.
void Scheduler::GrowRunning() {
  for (auto it = running_.begin(); it != running_.end();) {
    Sequence& sequence = it->second;
    if (std::ssize(sequence.pages) * kPageTokens >= sequence.end()) {
      ++it;
    } else if (PagePool& pool = homes_.at(sequence.home).pool;
               pool.free() > 0) {
      sequence.pages.push_back(pool.Take());
    } else {
      const SequenceId youngest =
          std::find_if(running_.rbegin(), running_.rend(), [&](const auto& s) {
            return s.second.home == sequence.home;
          })->first;
      if (youngest == it->first) ++it;
      Requeue(youngest);
      ++preemptions_;
    }
  }
}

void Scheduler::AdmitWaiting() {
  while (!waiting_.empty() && running() < max_batch_size_) {
    Sequence& sequence = waiting_.begin()->second;
    const int pages = CeilDiv(sequence.end(), kPageTokens);
    const int fixed_pages = layout_.FixedPages(sequence.source_demand());
    Home* best = nullptr;
    std::pair<int, int> least_cost;
    for (auto& [worker, home] : homes_) {
      // A spare page for each sequence that is there already, or the newcomer
      // would often be preempted as soon as its prefill was paid for.
      if (home.pool.free() < pages + fixed_pages + home.sequences) continue;
      const std::pair cost(home.sequences * kPagesPerSequence -
                               home.pool.Match(Reusable(sequence)),
                           -home.pool.free());
      if (best == nullptr || cost < least_cost) {
        least_cost = cost;
        best = &home;
        sequence.home = worker;
      }
    }
    if (best == nullptr) return;  // Nothing overtakes, so nothing starves.
    ++best->sequences;
    ReusePages(sequence);
    while (std::ssize(sequence.pages) < pages)
      sequence.pages.push_back(best->pool.Take());
    for (int i = 0; i < fixed_pages; ++i) {
      sequence.fixed_pages.push_back(best->pool.Take());
    }
    running_.insert(waiting_.extract(waiting_.begin()));
  }
}

// A source text is encoded whole. Once one has to wait for a later step, so do
// all that came after it, or short texts could keep a long one out for ever.
std::vector<const Scheduler::Sequence*> Scheduler::Runnable(
    int max_source_rows) const {
  std::vector<const Sequence*> runnable;
  int64_t source_rows = 0;
  for (const Sequence& sequence : std::views::values(running_)) {
    source_rows += sequence.source_demand();
    if (sequence.source_demand() == 0 || source_rows <= max_source_rows) {
      runnable.push_back(&sequence);
    }
  }
  return runnable;
}

// A step lasts as long as its busiest home, so the homes share the rows.
void Scheduler::PlanPrefills(std::span<const Sequence* const> sequences,
                             int max_rows, std::span<StepPlan> plans) {
  std::vector<int> demands(plans.size());
  for (const Sequence* sequence : sequences) {
    int& demand = demands[RankOf(sequence->home)];
    demand = std::min(demand + sequence->demand(), max_rows);
  }
  std::vector<int> shares = FairShares(demands, max_rows);
  for (const Sequence* sequence : sequences) {
    int& share = shares[RankOf(sequence->home)];
    const int rows = std::min(sequence->demand(), share);
    if (rows > 0) PlanRows(*sequence, rows, plans);
    share -= rows;
  }
}

void Scheduler::PlanRows(const Sequence& sequence, int rows,
                         std::span<StepPlan> plans) {
  const SequenceRequest& request = sequence.request;
  const std::vector<int32_t>& tokens = sequence.tokens;
  const int begin = sequence.computed;
  const int end = begin + rows;
  const int rank = RankOf(sequence.home);

  SequenceChunk& chunk = plans[rank].chunks.emplace_back();
  chunk.first_position = begin;
  chunk.tokens.assign(tokens.begin() + begin, tokens.begin() + end);
  chunk.pages.assign(sequence.pages.begin(),
                     sequence.pages.begin() + CeilDiv(end, kPageTokens));
  chunk.fixed_pages = sequence.fixed_pages;
  chunk.source_length = static_cast<int32_t>(request.source.size());
  if (begin == 0) chunk.source = request.source;
  chunk.sampling = request.sampling;
  if (request.score_prompt) {
    // Proven rows were scored when they first ran.
    for (int position = std::max(begin, sequence.proven);
         position < std::min(end, sequence.prompt_length - 1); ++position) {
      chunk.logit_rows.push_back({position - begin, tokens[position + 1]});
    }
  }
  if (end == std::ssize(tokens)) {
    chunk.logit_rows.push_back({.row = rows - 1});
    if (request.sampling.has_penalties()) {
      chunk.history = tokens;
      chunk.prompt_length = sequence.prompt_length;
    }
  }
  step_.push_back({.id = request.id,
                   .home = sequence.home,
                   .rank = rank,
                   .end = end,
                   .logit_rows = static_cast<int>(chunk.logit_rows.size())});
}

void Scheduler::Commit(std::span<StepResult> results) {
  std::vector<size_t> taken(results.size());
  for (const Slice& slice : step_) {
    const auto samples = std::span(results[slice.rank].samples)
                             .subspan(taken[slice.rank], slice.logit_rows);
    taken[slice.rank] += samples.size();
    if (const auto it = running_.find(slice.id); it != running_.end()) {
      Advance(it->second, slice.end, samples);
    }
  }
  step_.clear();
}

void Scheduler::Advance(Sequence& sequence, int end,
                        std::span<SampledToken> samples) {
  sequence.computed = end;
  sequence.proven = std::max(sequence.proven, end);
  if (end >= sequence.record.lapses_at) sequence.record = {};
  if (SharesPages(sequence)) {
    sequence.indexed = homes_.at(sequence.home)
                           .pool.Index(std::span(sequence.tokens).first(end),
                                       sequence.indexed, sequence.pages);
  }
  if (samples.empty()) return;

  const SequenceRequest& request = sequence.request;
  SequenceUpdate& update = updates_.emplace_back();
  update.id = request.id;
  if (end == std::ssize(sequence.tokens)) {
    update.token = std::move(samples.back());
    samples = samples.first(samples.size() - 1);
    sequence.tokens.push_back(update.token->token);
    if (absl::c_linear_search(request.stop_tokens, update.token->token)) {
      update.finish = FinishReason::kStop;
    } else if (end + 1 - sequence.prompt_length == request.max_new_tokens) {
      update.finish = FinishReason::kLength;
    }
  } else if (end == sequence.end()) {
    update.finish = FinishReason::kLength;
  }
  std::ranges::move(samples, std::back_inserter(update.prompt_scores));
  if (update.finish) Cancel(update.id);
}

void Scheduler::Drop(std::string_view cause) {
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

void Scheduler::ReleasePages(Sequence& sequence) {
  Home& home = homes_.at(sequence.home);
  home.pool.Return(sequence.pages);
  home.pool.Return(sequence.fixed_pages);
  --home.sequences;
  sequence.pages.clear();
  sequence.fixed_pages.clear();
  sequence.indexed = 0;
  sequence.computed = 0;
}

void Scheduler::Requeue(SequenceId id) {
  auto node = running_.extract(id);
  ReleasePages(node.mapped());
  waiting_.insert(std::move(node));
}

}  // namespace amoeba
