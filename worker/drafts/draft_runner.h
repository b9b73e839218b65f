#ifndef AMOEBA_WORKER_DRAFTS_DRAFT_RUNNER_H_
#define AMOEBA_WORKER_DRAFTS_DRAFT_RUNNER_H_

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cache/io/weight_reader.h"
#include "model/protocol/control.h"
#include "worker/step_runner.h"

namespace amoeba {

// Runs a draft model, or an MTP layer, after each step of the main model. It
// has all its experts and its own KV pages, so no other rank takes part. Not
// thread-safe.
//
// It follows each of a few sequences in a lane. A lane starts anew when a chunk
// does not continue it, and drops its older half when it is full.
class DraftRunner {
 public:
  using Progress = absl::FunctionRef<absl::Status()>;

  // The arguments, but for `plan` and `reader`, outlive it. See draft_model.h.
  static absl::StatusOr<std::unique_ptr<DraftRunner>> Create(
      const ModelSpec& spec, const MemoryPlan& plan,
      std::unique_ptr<WeightReader> reader, Backend& backend,
      const StepRunner& main);

  // Carries out the `DraftOrder`s of a step that has just given
  // `result.samples`, and adds the drafts and their times to `result`.
  absl::Status Run(const StepPlan& plan, Progress on_progress,
                   StepResult& result);

 private:
  struct Lane {
    int64_t sequence = -1;
    int64_t used_at = 0;
    int64_t resumes_at = 0;       // The position of a chunk that continues it.
    std::vector<int32_t> tokens;  // Its inputs, all certain.
    int computed = 0;
    int state = 0;  // Which of its recurrent states is that at `computed`.
  };

  DraftRunner(const ModelSpec& spec, const StepRunner& main)
      : spec_(spec), layout_(spec), main_(main) {}

  Lane& LaneOf(int64_t sequence);
  // `tokens` start at `position`, and end with the one that the step has led
  // to.
  void Extend(Lane& lane, int64_t position, std::span<const int32_t> tokens,
              int room);
  // For an MTP layer, `states` go with the lane's last tokens.
  absl::Status Draft(Lane& lane, Tensor<const float> states, int most,
                     Progress on_progress, StepResult& result);
  // Runs `tokens` from `position` of a lane, and moves `state` on. With
  // `samples`, returns the likeliest token after them.
  absl::StatusOr<std::vector<SampledToken>> Pass(
      const Lane& lane, int position, std::span<const int32_t> tokens,
      int& state, bool samples, const StepContext& context);

  const ModelSpec& spec_;
  const PageLayout layout_;
  const StepRunner& main_;
  Placement placement_;
  std::unique_ptr<WeightReader> reader_;
  std::unique_ptr<StepRunner> runner_;
  std::array<Lane, kDrafterLanes> lanes_;
  int64_t uses_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_DRAFTS_DRAFT_RUNNER_H_
