#include "worker/check_plan.h"

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"

namespace amoeba {
namespace {

absl::Status Within(std::string_view what, int64_t value, int64_t least,
                    int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("the coordinator sent %s %d, outside %d to %d", what,
                      value, least, most));
}

absl::Status AllBelow(std::string_view what, std::span<const int32_t> values,
                      int end) {
  for (const int32_t value : values) {
    if (value < 0 || value >= end) return Within(what, value, 0, end - 1);
  }
  return absl::OkStatus();
}

absl::Status CheckChunk(const SequenceChunk& chunk, const ModelSpec& spec,
                        const MemoryPlan& memory) {
  const int64_t rows = std::ssize(chunk.tokens);
  ABSL_RETURN_IF_ERROR(
      Within("a chunk of length", rows, 1, memory.max_batch_tokens));
  ABSL_RETURN_IF_ERROR(Within("position", chunk.first_position, 0,
                              std::ssize(chunk.pages) * kPageTokens - rows));
  ABSL_RETURN_IF_ERROR(AllBelow("page", chunk.pages, memory.kv_pages));
  ABSL_RETURN_IF_ERROR(AllBelow("token", chunk.tokens, spec.vocab_size));
  ABSL_RETURN_IF_ERROR(AllBelow("token", chunk.history, spec.vocab_size));
  int32_t previous = -1;
  for (const auto& [row, forced_token] : chunk.logit_rows) {
    ABSL_RETURN_IF_ERROR(Within("logit row", row, previous + 1, rows - 1));
    ABSL_RETURN_IF_ERROR(
        Within("token", forced_token.value_or(0), 0, spec.vocab_size - 1));
    previous = row;
  }
  return Within("logprobs", chunk.sampling.logprobs.value_or(0), 0,
                kMaxTopLogprobs);
}

}  // namespace

absl::Status CheckPlan(const StepPlan& plan, int rank, const ModelSpec& spec,
                       const MemoryPlan& memory) {
  ABSL_RETURN_IF_ERROR(Within("rank", rank, 0, std::ssize(plan.rank_rows) - 1));
  int64_t left = memory.max_batch_tokens;
  for (const int32_t rows : plan.rank_rows) {
    ABSL_RETURN_IF_ERROR(Within("a row count of", rows, 0, left));
    left -= rows;
  }
  int64_t rows = 0;
  for (const SequenceChunk& chunk : plan.chunks) {
    ABSL_RETURN_IF_ERROR(CheckChunk(chunk, spec, memory));
    rows += std::ssize(chunk.tokens);
  }
  return Within("a row count of", plan.rank_rows[rank], rows, rows);
}

absl::Status CheckPlacement(const Placement& placement, int ranks,
                            const ModelSpec& spec) {
  const int64_t layers = std::ssize(spec.layers);
  ABSL_RETURN_IF_ERROR(
      Within("a layer count of", std::ssize(placement.owners), layers, layers));
  for (int layer = 0; layer < layers; ++layer) {
    const std::vector<int32_t>& owners = placement.owners[layer];
    const int64_t experts = std::ssize(spec.layers[layer].ffn.experts);
    ABSL_RETURN_IF_ERROR(
        Within("an expert count of", std::ssize(owners), experts, experts));
    ABSL_RETURN_IF_ERROR(AllBelow("owner", owners, ranks));
  }
  return absl::OkStatus();
}

}  // namespace amoeba
