// One step: what the coordinator asks of a worker, and what it gets back.
//
// A plan carries all that a worker needs, so workers keep nothing about a
// sequence but the bytes in its KV pages. Running a step again is harmless,
// since it overwrites nothing that it reads.
#ifndef AMOEBA_MODEL_PROTOCOL_STEP_PLAN_H_
#define AMOEBA_MODEL_PROTOCOL_STEP_PLAN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/sampling_params.h"
#include "base/token_mask.h"

namespace amoeba {

inline constexpr int kMaxTopLogprobs = 20;
// With its decode row, that fills one pass of a worker's head.
inline constexpr int kMaxDraftTokens = 15;
// The most sequences that a worker's drafter follows.
inline constexpr int kDrafterLanes = 4;

struct LogitBias {
  int32_t token = 0;
  float bias = 0;
};

struct SamplingParams {
  AMOEBA_SAMPLING_PARAMS(AMOEBA_DECLARE_PARAM)
  std::vector<LogitBias> logit_bias;  // Added after the penalties.
  uint64_t seed = 0;
  // If set, report the token's log-probability and this many alternatives.
  std::optional<int> logprobs;
  bool logits_digest = false;

  bool has_penalties() const {
#define AMOEBA_IS_SET(type, name, usual, ...) name != (usual) ||
    return AMOEBA_SAMPLING_PENALTIES(AMOEBA_IS_SET) false;
#undef AMOEBA_IS_SET
  }
};

// A row whose logits are needed.
struct LogitRow {
  int32_t row = 0;  // Index into `SequenceChunk::tokens`.
  // Scores this token instead of sampling one.
  std::optional<int32_t> forced_token;
  TokenMask mask;  // Empty allows all.
};

// Where the recurrent state goes once `rows` of a chunk have run.
struct StateWrite {
  int32_t rows = 0;
  std::vector<int32_t> pages;
};

// Has the worker's drafter follow a sequence. What it remembers of one can only
// make drafts better or worse.
struct DraftOrder {
  int64_t sequence = 0;
  // The tokens just before the chunk, as far as it has not been told of them.
  std::vector<int32_t> lead;
  int32_t next_token = 0;   // After a chunk that samples none.
  int32_t most_tokens = 0;  // To draft after the last one that is sampled.
};

struct DraftedToken {
  int32_t token = 0;
  float confidence = 0;  // The drafter's probability for it.
};

struct ModelDraft {
  int64_t sequence = 0;
  std::vector<DraftedToken> tokens;
};

// Consecutive tokens of one sequence: a piece of a prefill, or a decode row and
// any drafted tokens after it.
struct SequenceChunk {
  int32_t first_position = 0;
  std::vector<int32_t> tokens;
  // A table for each group of page_layout.h, up to the chunk's last token. Page
  // i holds positions from i * kPageTokens. Before a window, any page will do.
  std::vector<std::vector<int32_t>> pages;
  std::vector<LogitRow> logit_rows;  // Ascending.
  SamplingParams sampling;
  // Only with penalties and a row to sample: the sequence from its start to the
  // end of this chunk, and how much of that is prompt. A row is penalised for
  // what comes up to and including itself.
  std::vector<int32_t> history;
  int32_t prompt_length = 0;
  // With recurrent layers: the state before the chunk, unless that starts at
  // position 0, and those to write, of which the last is after all its rows.
  std::vector<int32_t> state;
  std::vector<StateWrite> next_states;
  // With an encoder: the length of the source text, its pages and, only in the
  // chunk that starts at position 0, its tokens.
  int32_t source_length = 0;
  std::vector<int32_t> source_pages;
  std::vector<int32_t> source;
  std::optional<DraftOrder> draft_order;
};

// A copy between a page of the KV pool and a spill slot.
struct PageMove {
  int32_t page = 0;
  int32_t slot = 0;

  bool operator==(const PageMove&) const = default;
};

// A page of the KV pool, and its name among the prefixes on disk.
struct NamedPage {
  static constexpr int kNameBytes = 36;
  static constexpr int32_t kNoPage = -1;

  std::string name;
  int32_t page = kNoPage;
};

struct StepPlan {
  int64_t epoch = 0;
  int64_t step = 0;
  int64_t placement_version = 0;
  // The rows of every rank. Their sum is within every worker's
  // `max_batch_tokens`, so that one worker could serve the experts of all.
  std::vector<int32_t> rank_rows;
  std::vector<SequenceChunk> chunks;  // Those whose home is this worker.
  // As `rank_rows` and with a limit of the same size, for the tokens of source
  // texts. Empty if the step encodes nothing.
  std::vector<int32_t> rank_source_rows;
  // Before any row runs, first these pages are copied to their slots, and then
  // those slots to their pages.
  std::vector<PageMove> saves;
  std::vector<PageMove> restores;
  std::vector<NamedPage> loads;  // Then these are read from the disk.
  // The pages from this one on hold nothing, so their memory may serve the
  // expert cache. 0 stands for the whole pool.
  int32_t kv_reach = 0;
};

struct TokenLogprob {
  int32_t token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

// Log-probabilities are the model's own, before penalties and temperature.
struct SampledToken {
  static constexpr int32_t kNotFinite = -1;  // The token, if a logit was not.

  int32_t token = 0;
  float logprob = 0;
  std::vector<TokenLogprob> top;  // Most likely first.
  uint32_t logits_digest = 0;     // CRC-32C of the row's float logits.

  bool operator==(const SampledToken&) const = default;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_PROTOCOL_STEP_PLAN_H_
