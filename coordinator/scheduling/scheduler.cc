#include "coordinator/scheduling/scheduler.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/round.h"
#include "coordinator/scheduling/row_shares.h"
#include "glog/logging.h"

namespace amoeba {
namespace {

// A worker returns a step's scores in one message, of at most 4 MiB. With all
// its alternatives, a row takes about 240 bytes there.
constexpr int kMaxRowsWithScores = 8192;

// A pipeline cuts prompts no finer, since products gain from their rows.
constexpr int kLeastPipelinedRows = 128;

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

// Whether a request would get its next token much sooner than a step of
// `max_rows` ends, were it not for the prompts of another.
bool HasCompany(const std::map<SequenceId, LiveSequence>& running,
                int max_rows) {
  const auto sequences = std::views::values(running);
  const LiveSequence& longest =
      *std::ranges::max_element(sequences, {}, &LiveSequence::demand);
  return std::ranges::any_of(sequences, [&](const LiveSequence& other) {
    return other.request.batch != longest.request.batch &&
           other.demand() <= std::max(1, max_rows / 2);
  });
}

}  // namespace

void Scheduler::AddHome(WorkerId worker, int32_t kv_pages, int32_t spill_slots,
                        int32_t prefix_pages, DiskIndex disk) {
  memory_.AddHome(
      worker, PagePool(kv_pages, spill_slots, prefix_pages, std::move(disk)));
}

void Scheduler::RemoveHome(WorkerId worker) {
  for (auto it = running_.begin(); it != running_.end();) {
    const auto& [id, sequence] = *it++;
    if (sequence.holding.home == worker) Requeue(id);
  }
  memory_.RemoveHome(worker);
}

void Scheduler::Add(SequenceRequest request) {
  const SequenceId id = request.id;
  LiveSequence sequence(std::move(request));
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
  if (auto node = running_.extract(id)) memory_.Release(node.mapped());
}

void Scheduler::FailAll(const absl::Status& status) {
  while (!running_.empty()) Requeue(running_.begin()->first);
  for (const SequenceId id : std::views::keys(waiting_)) {
    updates_.push_back({.id = id, .status = status});
  }
  waiting_.clear();
}

void Scheduler::Requeue(SequenceId id) {
  auto node = running_.extract(id);
  memory_.Release(node.mapped());
  for (Step& step : in_flight_) {
    for (Slice& slice : step.slices) slice.stale |= slice.id == id;
  }
  node.mapped().drafter = {};
  node.mapped().told_tokens = 0;
  waiting_.insert(std::move(node));
}

std::vector<StepPlan> Scheduler::Plan(int max_rows) {
  CHECK_LT(std::ssize(in_flight_), depth_);
  if (!in_flight_.empty() && in_flight_.back().has_moves) return {};
  GrowRunning();
  AdmitWaiting();
  if (running_.empty()) return {};
  std::vector<StepPlan> plans(memory_.homes());
  PlanRunning(max_rows, plans);
  for (const SequenceId id : std::exchange(failed_, {})) Cancel(id);
  if (step_.slices.empty()) return {};
  step_.has_moves = memory_.HasMoves();
  in_flight_.push_back(std::exchange(step_, {}));
  CountRows(plans);
  memory_.ListMoves(plans);
  return plans;
}

// Pages for a sequence's next row come from the youngest on the same home if
// need be. The oldest therefore always goes on.
void Scheduler::GrowRunning() {
  for (auto it = running_.begin(); it != running_.end();) {
    if (it->second.in_flight > 0 || memory_.Grow(it->second)) {
      ++it;
      continue;
    }
    auto& [id, youngest] = *std::find_if(
        running_.rbegin(), running_.rend(), [&](const auto& other) {
          return other.second.holding.home == it->second.holding.home;
        });
    if (id == it->first) ++it;
    ++counts_.preemptions;
    memory_.Park(youngest);
    Requeue(id);
  }
}

void Scheduler::AdmitWaiting() {
  for (auto it = waiting_.begin();
       it != waiting_.end() && running() < options_.max_batch_size;) {
    auto& [id, sequence] = *it++;
    if (WaitsForALeader(sequence)) continue;
    const SequenceMemory::Offer offer = memory_.FindHome(sequence);
    if (offer.home == 0) return;  // Nothing overtakes it, so it cannot starve.
    const bool needs_scores =
        sequence.request.score_prompt && sequence.proven == 0;
    memory_.Admit(sequence, offer);
    for (int page = 0; needs_scores && page < sequence.computed / kPageTokens;
         ++page) {
      updates_.push_back(
          {.id = id, .reused_scores = memory_.scores().Use(sequence, page)});
    }
    running_.insert(waiting_.extract(id));
  }
}

bool Scheduler::WaitsForALeader(LiveSequence& sequence) {
  if (const auto it = running_.find(sequence.leader);
      it != running_.end() &&
      it->second.computed < sequence.shared_with_leader) {
    return true;
  }
  LiveSequence* leader = nullptr;
  int most = 0;
  for (LiveSequence& other : std::views::values(running_)) {
    if (other.demand() <= 1) continue;
    const int shared = memory_.prefixes().Shared(sequence, other);
    if (shared > std::max(most, other.computed)) {
      most = shared;
      leader = &other;
    }
  }
  sequence.leader = 0;
  if (leader == nullptr || memory_.FindHome(sequence).kept_tokens >= most)
    return false;
  sequence.leader = leader->request.id;
  sequence.shared_with_leader = most;
  leader->holding.branches.insert(most / kPageTokens);
  return true;
}

int Scheduler::NextRows(const LiveSequence& sequence) const {
  const bool waits =
      sequence.in_flight > 0 &&
      !(memory_.CanRunAhead(sequence) && sequence.record.clean());
  return waits ? 0 : sequence.demand() - sequence.in_flight;
}

int Scheduler::PipelinedRows() const {
  int64_t demand = 0;
  for (const LiveSequence& sequence : std::views::values(running_)) {
    if (memory_.CanRunAhead(sequence)) demand += sequence.demand();
  }
  const auto rows = static_cast<int>(std::clamp<int64_t>(
      demand / (2 * depth_), kLeastPipelinedRows, kMaxRowsWithScores));
  // Each step reads the missing experts again.
  const bool cuts = depth_ > 1 && demand > 0 && !pacer_.WouldStall(rows);
  return cuts ? rows : std::numeric_limits<int>::max();
}

void Scheduler::PlanRunning(int max_rows, std::span<StepPlan> plans) {
  const auto sequences = std::views::values(running_);
  if (std::ranges::any_of(sequences, [](const LiveSequence& s) {
        return s.request.score_prompt && s.proven < s.prompt_length - 1;
      })) {
    max_rows = std::min(max_rows, kMaxRowsWithScores);
  }
  const auto on_trial =
      std::ranges::find_if(sequences, &LiveSequence::on_trial);
  if (on_trial != sequences.end()) {
    if (!in_flight_.empty()) return;
    return PlanRows(*on_trial, std::min((*on_trial).demand(), max_rows), plans);
  }

  const auto streams =
      static_cast<int>(std::ranges::count(sequences, 1, &LiveSequence::demand));
  // A step with moves runs alone.
  const int most_decodes =
      std::min(max_rows, CeilDiv(streams, memory_.HasMoves() ? 1 : depth_));
  std::vector<LiveSequence*> decodes;
  std::vector<LiveSequence*> prefills;
  std::vector<PrefillDemand> demands;
  int64_t source_rows = 0;
  int deepest = 0;
  for (LiveSequence& sequence : sequences) {
    const int rows = NextRows(sequence);
    if (rows == 0) continue;
    // A source text is encoded whole. Once one has to wait for a later step, so
    // do all after it, or short texts could keep a long one out for ever.
    source_rows += sequence.source_demand();
    if (sequence.source_demand() > 0 && source_rows > max_rows) continue;
    if (sequence.demand() > 1) {
      prefills.push_back(&sequence);
      demands.push_back({memory_.RankOf(sequence.holding.home), rows});
      deepest = std::max(deepest, sequence.planned());
    } else if (std::ssize(decodes) < most_decodes) {
      decodes.push_back(&sequence);
    }
  }
  const int rows_left = max_rows - static_cast<int>(decodes.size());
  // A row of prefill is sure to be of use.
  std::vector<std::vector<int32_t>> drafts = speculator_.Draft(
      decodes, options_.speculation && prefills.empty() ? rows_left : 0,
      memory_);
  for (size_t i = 0; i < decodes.size(); ++i)
    PlanRows(*decodes[i], 1, plans, std::move(drafts[i]));
  if (prefills.empty()) return;

  // However many streams there are, prompts get half of the work.
  const double decoding = step_.Work();
  const double work = std::max(
      pacer_.Allowance(HasCompany(running_, max_rows)) - decoding, decoding);
  const auto rows = static_cast<int>(
      std::min<double>(std::min(rows_left, PipelinedRows()),
                       std::max(1.0, work / Pacer::Work(deepest))));
  const std::vector<int> shares =
      SharePrefillRows(demands, memory_.homes(), rows);
  for (size_t i = 0; i < prefills.size(); ++i) {
    if (shares[i] > 0) PlanRows(*prefills[i], shares[i], plans);
  }
}

void Scheduler::PlanRows(LiveSequence& sequence, int rows,
                         std::span<StepPlan> plans,
                         std::vector<int32_t> draft) {
  rows = memory_.Reach(sequence, rows);
  if (rows == 0) return;
  absl::StatusOr<std::vector<TokenMask>> masks = sequence.Masks(rows, draft);
  if (!masks.ok()) {
    updates_.push_back({.id = sequence.request.id, .status = masks.status()});
    return failed_.push_back(sequence.request.id);
  }
  // The row that samples has to wait for its mask.
  if (masks->empty() && --rows == 0) return;
  draft.resize(std::max<size_t>(masks->size(), 1) - 1);
  const int rank = memory_.RankOf(sequence.holding.home);
  SequenceChunk& chunk = plans[rank].chunks.emplace_back(
      sequence.Chunk(rows, draft, *std::move(masks)));
  memory_.Fill(sequence, static_cast<int>(draft.size()), chunk);
  if (has_drafter_ && options_.speculation && running() <= kDrafterLanes)
    chunk.draft_order =
        speculator_.Order(sequence, sequence.planned() + rows, running());
  sequence.in_flight += rows;
  step_.slices.push_back(
      {.id = sequence.request.id,
       .batch = sequence.request.batch,
       .home = sequence.holding.home,
       .rank = rank,
       .rows = rows,
       .end = sequence.planned(),
       .logit_rows = static_cast<int>(chunk.logit_rows.size()),
       .draft = std::move(draft),
       .followed = chunk.draft_order.has_value()});
}

double Scheduler::Step::Work() const {
  double work = 0;
  for (const Slice& slice : slices)
    work += slice.rows * Pacer::Work(slice.end - slice.rows / 2);
  return work;
}

void Scheduler::Commit(std::span<StepResult> results) {
  const Step& step = in_flight_.front();
  ObserveTimes(step, results);
  // Otherwise the moves are a later step's.
  if (step.has_moves || !memory_.HasMoves()) {
    memory_.ObserveMoves(results);
    std::vector<bool> made;
    for (const StepResult& result : results)
      made.push_back(!result.moves_failed && result.failed_loads.empty());
    SettleMoves(made);
  }
  std::vector<size_t> taken(results.size());
  for (const Slice& slice : step.slices) {
    const auto samples = std::span(results[slice.rank].samples)
                             .subspan(taken[slice.rank], slice.logit_rows);
    taken[slice.rank] += samples.size();
    const auto it = running_.find(slice.id);
    if (it == running_.end() || slice.stale) continue;
    LiveSequence& sequence = it->second;
    sequence.in_flight -= slice.rows;
    memory_.scores().Record(sequence, slice.end, samples);
    const int before = sequence.new_tokens();
    counts_.drafted_tokens += std::ssize(slice.draft);
    counts_.accepted_tokens +=
        sequence.Advance(slice.end, slice.draft, samples, updates_);
    counts_.generated_tokens += sequence.new_tokens() - before;
    speculator_.TakeDraft(sequence, sequence.new_tokens() - before,
                          results[slice.rank].drafts);
    if (slice.followed) sequence.told_tokens = sequence.computed;
    memory_.Commit(sequence, slice.end - slice.rows);
    if (sequence.ended != LiveSequence::End::kOpen) Cancel(slice.id);
  }
  in_flight_.pop_front();
}

void Scheduler::ObserveTimes(const Step& step,
                             std::span<const StepResult> results) {
  int rows = 0;
  int drafted = 0;
  bool decoding = true;
  for (const Slice& slice : step.slices) {
    rows += slice.rows;
    decoding = decoding && slice.rows == 1 && slice.end > 1;
    drafted += static_cast<int>(slice.draft.size());
  }
  // Every rank waits for the moves and the experts of all.
  int64_t run_micros = 0;
  int64_t move_micros = 0;
  int64_t stall_micros = 0;
  int64_t token_micros = 0;
  for (const StepResult& result : results) {
    run_micros = std::max(run_micros, result.run_micros - result.draft_micros);
    token_micros = std::max(token_micros, result.draft_token_micros);
    move_micros =
        std::max(move_micros, result.save_micros + result.restore_micros +
                                  result.load_micros);
    stall_micros = std::max(stall_micros, result.stall_micros);
  }
  speculator_.ObserveDrafter(token_micros);
  const int64_t micros = run_micros - move_micros;
  if (decoding) {
    speculator_.Observe(rows, drafted, micros);
    pacer_.ObserveDecode(micros);
  } else {
    speculator_.Interrupt();
    pacer_.ObservePrefill(step.Work(), micros, stall_micros);
  }
  memory_.ObservePrefill(decoding ? 0 : rows, micros);
}

void Scheduler::SettleMoves(const std::vector<bool>& made) {
  if (std::ranges::count(made, false) > 0) {
    for (auto it = running_.begin(); it != running_.end();) {
      const auto& [id, sequence] = *it++;
      if (!made[memory_.RankOf(sequence.holding.home)] &&
          memory_.DependsOnMoves(sequence))
        Requeue(id);
    }
  }
  memory_.SettleMoves(made);
}

void Scheduler::RevertSteps() {
  speculator_.Interrupt();
  SettleMoves(std::vector<bool>(memory_.homes(), false));
  for (LiveSequence& sequence : std::views::values(running_))
    memory_.Revert(sequence);
}

void Scheduler::Drop(std::string_view cause) {
  RevertSteps();
  std::map<SequenceId, Slice> last_slices;
  for (Step& step : std::exchange(in_flight_, {})) {
    for (Slice& slice : step.slices) last_slices[slice.id] = std::move(slice);
  }
  for (const Slice& slice : std::views::values(last_slices)) {
    Sequences& holder = running_.contains(slice.id) ? running_ : waiting_;
    const auto it = holder.find(slice.id);
    if (it == holder.end()) continue;
    FailureRecord& record = it->second.record;
    record.CountDrop(slice.end, /*death=*/!memory_.HasHome(slice.home) &&
                                    slice.end > it->second.proven);
    if (!record.hopeless(memory_.homes())) continue;
    updates_.push_back(
        {.id = slice.id,
         .status = absl::AbortedError(absl::StrCat(
             "The request was given up because its steps kept failing. The "
             "last time, ",
             cause))});
    Cancel(slice.id);
  }
}

bool Scheduler::HoldsUpANewcomer(int64_t micros) {
  if (waiting_.empty() || in_flight_.empty()) return false;
  const Step& step = in_flight_.front();
  if (!pacer_.Overruns(step.Work(), micros)) return false;
  const Slice& longest =
      *std::ranges::max_element(step.slices, {}, &Slice::rows);
  const auto it = running_.find(longest.id);
  // A trial would only start again, at the same length.
  if (it != running_.end() && it->second.on_trial()) return false;
  const int places = options_.max_batch_size - running();
  for (LiveSequence& sequence :
       std::views::values(waiting_) | std::views::take(places)) {
    const SequenceMemory::Offer offer = memory_.FindHome(sequence);
    if (offer.home == 0) return false;
    if (it == running_.end()) return true;  // Its client has left.
    if (sequence.request.batch != longest.batch &&
        sequence.end() - offer.kept_tokens <= longest.rows / 2)
      return true;
  }
  return false;
}

void Scheduler::Interrupt() {
  RevertSteps();
  pacer_.ObserveInterruption();
  in_flight_.clear();
}

}  // namespace amoeba
