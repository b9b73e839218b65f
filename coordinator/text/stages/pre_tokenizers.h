#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_PRE_TOKENIZERS_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_PRE_TOKENIZERS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "coordinator/text/stages/pattern.h"
#include "coordinator/text/stages/stages.h"

namespace amoeba {

// What becomes of the matches of a pattern.
enum class SplitBehavior : uint8_t {
  kIsolated,
  kRemoved,
  kContiguous,
  kMergedWithPrevious,
  kMergedWithNext,
};

// `invert` swaps the matches and the gaps between them.
PreTokenizer SplitPreTokenizer(
    Pattern pattern, SplitBehavior behavior = SplitBehavior::kIsolated,
    bool invert = false);

enum class PrependScheme : uint8_t { kAlways, kFirst, kNever };

// Writes spaces as `mark`, and starts words with it if they do not already.
PreTokenizer MetaspacePreTokenizer(std::string mark, PrependScheme scheme);

// Starts words with a space if they do not already.
PreTokenizer PrefixSpacePreTokenizer();

// Spells words in the byte-level alphabet.
PreTokenizer ByteLevelPreTokenizer();

inline constexpr std::string_view kGpt2Regex =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+)"
    R"(|\s+(?!\S)|\s+)";

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_PRE_TOKENIZERS_H_
