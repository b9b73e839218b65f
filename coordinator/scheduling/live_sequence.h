#ifndef AMOEBA_COORDINATOR_SCHEDULING_LIVE_SEQUENCE_H_
#define AMOEBA_COORDINATOR_SCHEDULING_LIVE_SEQUENCE_H_

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "coordinator/scheduling/drafter.h"
#include "coordinator/scheduling/failure_record.h"
#include "coordinator/scheduling/memory/prefix_chain.h"
#include "coordinator/scheduling/sequence.h"

namespace amoeba {

// The pages that a running sequence holds. Only `SequenceMemory` changes them.
struct Holding {
  static constexpr int32_t kNoPage = -1;

  WorkerId home = 0;
  // By group. What has left a window is `kNoPage`.
  std::vector<std::vector<int32_t>> tables;
  std::vector<int32_t> source_pages;
  // The recurrent state at `computed`, room for the next one, and what the step
  // in flight writes.
  std::vector<int32_t> state;
  std::vector<int32_t> spare_state;
  std::vector<StateWrite> next_states;

  // These count pages from the start of the sequence.
  int reused = 0;
  int published = 0;
  std::set<int> branches;      // Where other sequences are likely to go on.
  std::vector<int> snapshots;  // The latest of its answer, oldest first.
  // Whether finite logits have come after all that it has computed, so that no
  // NaN can have spread through its pages.
  bool sound = false;
};

// A sequence that the scheduler has taken on, whether it waits or runs.
struct LiveSequence {
  explicit LiveSequence(SequenceRequest from);

  // The tokens that it has to run. Scoring needs no row for the last.
  int end() const;
  int new_tokens() const {
    return static_cast<int>(tokens.size()) - prompt_length;
  }
  int tokens_left() const { return request.max_new_tokens - new_tokens(); }
  bool may_stop() const { return new_tokens() >= request.min_new_tokens; }
  // Whether its next rows need a step of their own.
  bool on_trial() const;
  // The rows that it could run now.
  int demand() const;
  // Where its next chunk starts.
  int planned() const { return computed + in_flight; }
  // The rows that its next chunk would take in the encoder.
  int source_demand() const;

  // As `Constraint::Masks`, for a chunk of `rows`. There is one empty mask for
  // each row that samples freely, and for a chunk that samples nothing.
  absl::StatusOr<std::vector<TokenMask>> Masks(
      int rows, const std::vector<int32_t>& draft) const;
  // Its next `rows` and then `draft`, yet without pages.
  SequenceChunk Chunk(int rows, const std::vector<int32_t>& draft,
                      std::vector<TokenMask> masks) const;
  // Takes the samples of that chunk, once it has run up to `chunk_end`, and
  // adds to `updates`. Returns how many tokens of `draft` were right.
  int Advance(int chunk_end, const std::vector<int32_t>& draft,
              std::span<SampledToken> samples,
              std::vector<SequenceUpdate>& updates);

  SequenceRequest request;  // Its prompt has moved to `tokens`.
  std::vector<int32_t> tokens;
  int prompt_length = 0;
  int computed = 0;   // Tokens whose KV and state it holds.
  int in_flight = 0;  // Rows after those, in steps that have yet to commit.
  int proven = 0;     // The most that `computed` has ever been.
  int cached_tokens = 0;
  std::vector<SampledToken> page_scores;  // Of the page that it is scoring.
  enum class End : uint8_t { kOpen, kFinished, kNotFinite } ended = End::kOpen;

  std::optional<PrefixChain>
      chain;  // Made on first use, if it shares prefixes.
  Holding holding;
  // While it waits: the name under which its pages were left, and for how many
  // tokens.
  struct Parking {
    PrefixDigest name;
    int computed = 0;
  };
  std::optional<Parking> parking;
  // While it waits: a running sequence that is computing its first tokens.
  SequenceId leader = 0;
  int shared_with_leader = 0;

  FailureRecord record;
  Drafter drafter;
  // The worker's draft for what follows `tokens`, and how many of those its
  // drafter has been told of.
  std::vector<DraftedToken> model_draft;
  int told_tokens = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_LIVE_SEQUENCE_H_
