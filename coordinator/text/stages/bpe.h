#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_BPE_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_BPE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/text/stages/stages.h"
#include "coordinator/text/stages/vocabulary.h"

namespace amoeba {

// Two pieces that become one.
struct Merge {
  std::string joined;
  size_t left_size = 0;
};

// Reads "left right".
absl::StatusOr<Merge> ParseMerge(std::string_view line);

struct BpeOptions {
  // A character outside the vocabulary becomes byte pieces if `byte_fallback`,
  // or else `unknown`, or else nothing.
  bool byte_fallback = false;
  std::optional<int32_t> unknown;
  // A run of such characters becomes one `unknown`.
  bool fuse_unknown = false;
  // A word that is in the vocabulary is taken whole.
  bool ignore_merges = false;
};

// Byte-pair encoding, in O(n log n) for a word of n characters. Earlier merges
// go first. Fails with kDataLoss if one of them needs a piece that is not in
// `vocabulary`.
absl::StatusOr<WordModel> BpeFromMerges(
    std::shared_ptr<const Vocabulary> vocabulary, std::span<const Merge> merges,
    const BpeOptions& options);

// Sentencepiece's kind: any two pieces merge if they make a third, and higher
// scores go first. `scores` has one number, not NaN, for each id.
WordModel BpeFromScores(std::shared_ptr<const Vocabulary> vocabulary,
                        std::span<const float> scores,
                        const BpeOptions& options);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_BPE_H_
