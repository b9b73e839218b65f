// The parts of `Coordinator` that send steps out and take their results in.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "coordinator/cluster/coordinator.h"
#include "glog/logging.h"

namespace amoeba {
namespace {

bool IsWithinVocabulary(const StepResult& result, int vocab_size) {
  for (const ModelDraft& draft : result.drafts) {
    for (const DraftedToken& drafted : draft.tokens) {
      if (drafted.token < 0 || drafted.token >= vocab_size) return false;
    }
  }
  return std::ranges::all_of(result.samples, [&](const SampledToken& sample) {
    return sample.token >= SampledToken::kNotFinite &&
           sample.token < vocab_size;
  });
}

size_t SamplesOf(const StepPlan& plan) {
  size_t samples = 0;
  for (const SequenceChunk& chunk : plan.chunks)
    samples += chunk.logit_rows.size();
  return samples;
}

}  // namespace

bool Coordinator::StartStep() {
  const absl::Time now = environment_.Now();
  if (steps_.empty()) waiting_since_ = now;
  const std::vector<WorkerId>& ranks = epoch_.ranks();
  const auto home_of = [&](size_t rank) { return team_.enabled() ? 0 : rank; };
  const std::vector<KeepPages> keeps = scheduler_.TakePagesToKeep();
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    if (const KeepPages& keep = keeps[home_of(rank)]; !keep.pages.empty())
      environment_.Send(ranks[rank], keep);
  }
  std::vector<StepPlan> plans = scheduler_.Plan(max_rows_);
  if (plans.empty()) return false;
  Step& step = steps_.emplace_back(++last_step_, now);
  step.results.resize(ranks.size());
  std::vector<Command> commands;
  for (StepPlan& plan : plans) {
    plan.epoch = epoch_.number();
    plan.step = step.number;
    plan.placement_version = placement_.version;
    commands.emplace_back(std::move(plan));
  }
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    const Command& command = commands[home_of(rank)];
    const bool samples = !team_.enabled() || team_.seats()[rank].part.samples();
    step.samples_due.emplace_back(
        samples ? SamplesOf(std::get<StepPlan>(command)) : 0);
    environment_.Send(ranks[rank], command);
  }
  return true;
}

void Coordinator::Handle(Member& member, StepResult result) {
  const std::optional<int32_t> rank = epoch_.RankOf(member.id);
  if (result.step <= last_step_ - depth_ || !rank) return;
  const auto step = std::ranges::find(steps_, result.step, &Step::number);
  const bool current = step != steps_.end() && result.epoch == epoch_.number();
  if (!result.status.ok() && !absl::IsAborted(result.status) &&
      (current || !trouble_.empty())) {
    // This may come after the epoch has ended, behind the reports of the peers
    // that it interrupted. It is still the cause to name.
    trouble_ = absl::StrCat(WorkerName(member.hello),
                            " failed a step: ", result.status.message());
    LOG(WARNING) << trouble_;
    if (current) BreakEpoch(trouble_);
    return;
  }
  if (!current) return;
  if (!result.status.ok()) {
    return BreakEpoch(absl::StrCat(WorkerName(member.hello),
                                   " was cut off: ", result.status.message()));
  }
  if (step->samples_due[*rank] != result.samples.size() ||
      !IsWithinVocabulary(result, vocab_size_)) {
    return Evict(member.id,
                 ProtocolError("sent tokens that do not fit its plan"));
  }
  step->samples_due[*rank].reset();
  step->results[*rank] = std::move(result);
  while (!steps_.empty() &&
         std::ranges::none_of(steps_.front().samples_due,
                              [](const auto& due) { return due.has_value(); }))
    CommitStep();
}

void Coordinator::CommitStep() {
  Step& step = steps_.front();
  if (team_.enabled()) step.results = {Combined(step.results)};
  int64_t slowest_micros = 0;
  for (const StepResult& result : step.results) {
    slowest_micros = std::max(slowest_micros, result.run_micros);
    rebalancer_.Observe(result.expert_rows);
  }
  scheduler_.Commit(step.results);
  if (rebalancer_.AfterStep(speeds_, placement_)) Broadcast(placement_);
  ++committed_steps_;
  // The time that a pipeline's steps share counts once.
  waiting_since_ = environment_.Now();
  const absl::Duration time =
      waiting_since_ -
      std::max(step.started_at, std::exchange(committed_at_, waiting_since_));
  const absl::Duration running = absl::Microseconds(slowest_micros);
  step_time_ += time;
  worker_time_ += depth_ > 1 ? std::min(time, running) : running;
  steps_.pop_front();
}

}  // namespace amoeba
