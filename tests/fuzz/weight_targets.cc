// Checkpoints and routing traces.
#include <cstdint>
#include <utility>
#include <vector>

#include "cache/trace/replay.h"
#include "cache/trace/trace.h"
#include "glog/logging.h"
#include "kernels/cpu/backend.h"
#include "model/checkpoint/load_spec.h"
#include "model/formats/state_dict.h"
#include "tests/fuzz/sections.h"
#include "tests/fuzz/targets.h"
#include "worker/testing/solo_runner.h"

namespace amoeba::fuzz {
namespace {

// Whatever is described and fits must also run.
void RunAStep(const ModelSpec& spec) {
  auto backend = MakeCpuBackend(CpuInstructionSets().front(), 1).value();
  const absl::StatusOr<MemoryPlan> plan = PlanMemory(
      StepRunner::Measure(spec, *backend, nullptr), {.budget_bytes = 64 << 20,
                                                     .max_seq_length = 4,
                                                     .max_batch_size = 1,
                                                     .max_batch_tokens = 4,
                                                     .expert_slots = 1});
  if (!plan.ok()) return;
  absl::StatusOr<SoloRunner> runner =
      SoloRunner::Create(spec, *plan, std::move(backend));
  CHECK(runner.ok()) << runner.status();
  const std::vector<int32_t> tokens = {0, spec.vocab_size - 1};
  const absl::Status ran =
      runner->Run({runner->Chunk(tokens, 0, 2, tokens)}).status();
  CHECK(ran.ok()) << ran;
}

}  // namespace

bool Checkpoint(std::string_view input) {
  const absl::StatusOr<ModelSpec> spec =
      LoadSpec(Sections(input).WriteFolder());
  if (spec.ok()) RunAStep(*spec);
  return spec.ok();
}

bool Pickle(std::string_view input) {
  const auto tensors = ReadStateDict(input);
  if (!tensors.ok()) return false;
  for (const PickledTensor& tensor : *tensors) {
    CHECK_EQ(tensor.dims.size(), tensor.strides.size());
  }
  return true;
}

bool RoutingTrace(std::string_view input) {
  const absl::StatusOr<Trace> trace = ParseTrace(input, "trace");
  if (!trace.ok()) return false;
  constexpr int kSlots = 3;
  const double optimum = OptimalHitRate(*trace, kSlots);
  CHECK_LE(HitRate(*trace, kSlots), optimum);
  CHECK_LE(LruHitRate(*trace, kSlots, /*per_layer=*/false), optimum);
  CHECK_LE(LruHitRate(*trace, kSlots, /*per_layer=*/true), 1);
  return true;
}

}  // namespace amoeba::fuzz
