#include "worker/check_plan.h"

#include <bit>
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

// Checks the rows of every rank, and that `rank` has `own` of them.
absl::Status CheckRows(std::span<const int32_t> rank_rows, int rank,
                       int64_t own, const MemoryPlan& memory) {
  ABSL_RETURN_IF_ERROR(Within("rank", rank, 0, std::ssize(rank_rows) - 1));
  int64_t left = memory.max_batch_tokens;
  for (const int32_t rows : rank_rows) {
    ABSL_RETURN_IF_ERROR(Within("a row count of", rows, 0, left));
    left -= rows;
  }
  return Within("a row count of", rank_rows[rank], own, own);
}

absl::Status CheckPages(std::string_view count_name,
                        std::span<const int32_t> pages, int64_t count,
                        const MemoryPlan& memory) {
  ABSL_RETURN_IF_ERROR(Within(count_name, std::ssize(pages), count, count));
  return AllBelow("page", pages, memory.kv_pages);
}

absl::Status CheckSource(const SequenceChunk& chunk, const ModelSpec& spec,
                         const MemoryPlan& memory) {
  ABSL_RETURN_IF_ERROR(Within("a source of length", chunk.source_length,
                              spec.encoder ? 1 : 0,
                              spec.encoder ? memory.max_batch_tokens : 0));
  const int tokens = chunk.first_position == 0 ? chunk.source_length : 0;
  ABSL_RETURN_IF_ERROR(Within("a source token count of",
                              std::ssize(chunk.source), tokens, tokens));
  ABSL_RETURN_IF_ERROR(AllBelow("token", chunk.source, spec.vocab_size));
  return CheckPages("a source page count of", chunk.source_pages,
                    CeilDiv(chunk.source_length, kPageTokens), memory);
}

absl::Status CheckTables(const SequenceChunk& chunk, const PageLayout& layout,
                         const MemoryPlan& memory) {
  const int64_t groups = std::ssize(layout.groups);
  ABSL_RETURN_IF_ERROR(
      Within("a page table count of", std::ssize(chunk.pages), groups, groups));
  for (const std::vector<int32_t>& table : chunk.pages) {
    ABSL_RETURN_IF_ERROR(
        Within("position", chunk.first_position, 0,
               std::ssize(table) * kPageTokens - std::ssize(chunk.tokens)));
    ABSL_RETURN_IF_ERROR(AllBelow("page", table, memory.kv_pages));
  }
  return absl::OkStatus();
}

absl::Status CheckStates(const SequenceChunk& chunk, const PageLayout& layout,
                         const MemoryPlan& memory) {
  constexpr std::string_view kCount = "a state page count of";
  ABSL_RETURN_IF_ERROR(
      CheckPages(kCount, chunk.state,
                 chunk.first_position > 0 ? layout.state_pages : 0, memory));
  const int64_t all = layout.state_pages > 0 ? std::ssize(chunk.tokens) : 0;
  int32_t done = 0;
  for (const auto& [rows, pages] : chunk.next_states) {
    ABSL_RETURN_IF_ERROR(Within("a state after row", rows, done + 1, all));
    ABSL_RETURN_IF_ERROR(CheckPages(kCount, pages, layout.state_pages, memory));
    done = rows;
  }
  return Within("a last state after row", done, all, all);
}

// Others could leave the sampler with NaNs, or with no token to pick.
absl::Status CheckSampling(const SamplingParams& params) {
  constexpr float kMostAddend = 1e9f;  // No sum of these overflows.
  absl::Status status;
  const auto check = [&](std::string_view what, double value, double least,
                         double most) {
    if (value >= least && value <= most) return;
    status.Update(absl::InvalidArgumentError(
        absl::StrFormat("the coordinator sent %s %g, outside %g to %g", what,
                        value, least, most)));
  };
#define AMOEBA_CHECK(type, name, usual, least, most, ...) \
  check(#name, params.name, least, most);
  AMOEBA_SAMPLING_PARAMS(AMOEBA_CHECK)
#undef AMOEBA_CHECK
  for (const LogitBias& entry : params.logit_bias) {
    check("logit_bias", entry.bias, -kMostAddend, kMostAddend);
  }
  return status;
}

absl::Status CheckMask(const TokenMask& mask, int vocab_size) {
  if (mask.empty()) return absl::OkStatus();
  const int bytes = TokenMaskBytes(vocab_size);
  ABSL_RETURN_IF_ERROR(
      Within("a mask of length", std::ssize(mask), bytes, bytes));
  const auto byte = static_cast<int64_t>(mask.find_last_not_of('\0'));
  const int64_t last =
      byte < 0
          ? -1
          : 8 * byte + std::bit_width(static_cast<uint8_t>(mask[byte])) - 1;
  return Within("a mask whose last token is", last, 0, vocab_size - 1);
}

absl::Status CheckChunk(const SequenceChunk& chunk, const ModelSpec& spec,
                        const MemoryPlan& memory) {
  const int64_t rows = std::ssize(chunk.tokens);
  ABSL_RETURN_IF_ERROR(
      Within("a chunk of length", rows, 1, memory.max_batch_tokens));
  ABSL_RETURN_IF_ERROR(AllBelow("token", chunk.tokens, spec.vocab_size));
  ABSL_RETURN_IF_ERROR(AllBelow("token", chunk.history, spec.vocab_size));
  for (const LogitBias& bias : chunk.sampling.logit_bias) {
    ABSL_RETURN_IF_ERROR(Within("token", bias.token, 0, spec.vocab_size - 1));
  }
  int32_t previous = -1;
  for (const auto& [row, forced_token, mask] : chunk.logit_rows) {
    ABSL_RETURN_IF_ERROR(Within("logit row", row, previous + 1, rows - 1));
    ABSL_RETURN_IF_ERROR(
        Within("token", forced_token.value_or(0), 0, spec.vocab_size - 1));
    ABSL_RETURN_IF_ERROR(CheckMask(mask, spec.vocab_size));
    previous = row;
  }
  return Within("logprobs", chunk.sampling.logprobs.value_or(0), 0,
                kMaxTopLogprobs);
}

}  // namespace

absl::Status CheckMoves(const StepPlan& plan, const MemoryPlan& memory) {
  for (const auto* moves : {&plan.saves, &plan.restores}) {
    for (const auto& [page, slot] : *moves) {
      ABSL_RETURN_IF_ERROR(Within("page", page, 0, memory.kv_pages - 1));
      ABSL_RETURN_IF_ERROR(
          Within("spill slot", slot, 0, memory.spill_slots - 1));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckNamedPages(std::span<const NamedPage> pages, int32_t least,
                             const MemoryPlan& memory) {
  for (const auto& [name, page] : pages) {
    ABSL_RETURN_IF_ERROR(Within("page", page, least, memory.kv_pages - 1));
    ABSL_RETURN_IF_ERROR(Within("a page's name of length", std::ssize(name),
                                NamedPage::kNameBytes, NamedPage::kNameBytes));
  }
  return absl::OkStatus();
}

absl::Status CheckPlan(const StepPlan& plan, int rank, const ModelSpec& spec,
                       const PageLayout& layout, const MemoryPlan& memory) {
  int64_t rows = 0;
  int64_t source_rows = 0;
  for (const SequenceChunk& chunk : plan.chunks) {
    rows += std::ssize(chunk.tokens);
    source_rows += std::ssize(chunk.source);
  }
  ABSL_RETURN_IF_ERROR(CheckRows(plan.rank_rows, rank, rows, memory));
  if (source_rows > 0 || !plan.rank_source_rows.empty()) {
    const int64_t ranks = spec.encoder ? std::ssize(plan.rank_rows) : 0;
    ABSL_RETURN_IF_ERROR(Within("source texts for a rank count of",
                                std::ssize(plan.rank_source_rows), ranks,
                                ranks));
    ABSL_RETURN_IF_ERROR(
        CheckRows(plan.rank_source_rows, rank, source_rows, memory));
  }
  for (const SequenceChunk& chunk : plan.chunks) {
    ABSL_RETURN_IF_ERROR(CheckChunk(chunk, spec, memory));
    ABSL_RETURN_IF_ERROR(CheckSampling(chunk.sampling));
    ABSL_RETURN_IF_ERROR(CheckTables(chunk, layout, memory));
    ABSL_RETURN_IF_ERROR(CheckStates(chunk, layout, memory));
    ABSL_RETURN_IF_ERROR(CheckSource(chunk, spec, memory));
  }
  return absl::OkStatus();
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
