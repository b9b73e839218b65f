#include "worker/testing/solo_runner.h"

#include <utility>

#include "absl/status/status_macros.h"

namespace amoeba {

absl::StatusOr<SoloRunner> SoloRunner::Create(
    const ModelSpec& spec, const MemoryPlan& plan,
    std::unique_ptr<Backend> backend) {
  SoloRunner solo;
  for (const LayerSpec& layer : spec.layers) {
    solo.placement_.owners.emplace_back(layer.ffn.experts.size(), 0);
  }
  solo.backend_ = std::move(backend);
  ABSL_ASSIGN_OR_RETURN(solo.reader_, WeightReader::Open(spec, {}));
  ABSL_ASSIGN_OR_RETURN(
      solo.runner_,
      StepRunner::Create(spec, plan, *solo.reader_, *solo.backend_));
  solo.runner_->cache().SetShard(solo.placement_, 0);
  return solo;
}

absl::StatusOr<SoloRunner::Logits> SoloRunner::Run(
    std::vector<SequenceChunk> chunks) {
  StepPlan plan = {.rank_rows = {0}, .chunks = std::move(chunks)};
  for (const SequenceChunk& chunk : plan.chunks) {
    plan.rank_rows[0] += static_cast<int32_t>(chunk.tokens.size());
  }
  Logits all;
  const auto go_on = [] { return absl::OkStatus(); };
  ABSL_RETURN_IF_ERROR(runner_->Run(
      plan, {0, placement_, nullptr, go_on},
      [&](const SequenceChunk&, const LogitRow&, std::span<float> logits) {
        all.emplace_back(logits.begin(), logits.end());
        return absl::OkStatus();
      }));
  return all;
}

SequenceChunk ChunkOf(std::span<const int32_t> tokens, int first, int end,
                      int first_page) {
  SequenceChunk chunk = {
      .first_position = first,
      .tokens = {tokens.begin() + first, tokens.begin() + end}};
  for (int i = 0; i < CeilDiv(end, kPageTokens); ++i) {
    chunk.pages.push_back(first_page + i);
  }
  for (int row = 0; row < end - first; ++row) chunk.logit_rows.push_back({row});
  return chunk;
}

}  // namespace amoeba
