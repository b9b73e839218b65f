#ifndef AMOEBA_COORDINATOR_TEXT_BYTE_LEVEL_SCHEMES_H_
#define AMOEBA_COORDINATOR_TEXT_BYTE_LEVEL_SCHEMES_H_

#include <array>
#include <string_view>

#include "coordinator/text/pipeline.h"

namespace amoeba {

// How a family of byte-level BPE tokenizers treats text, for the formats that
// only name the family.
struct ByteLevelScheme {
  // Values of GGUF's tokenizer.ggml.pre, with spaces between.
  std::string_view names;
  // Each splits further what those before it have split.
  std::array<std::string_view, 6> regexes;
  bool nfc = false;
  bool ignore_merges = false;
  bool add_bos = false;  // Unless the file says.
};

// Returns null for an unknown name.
const ByteLevelScheme* FindByteLevelScheme(std::string_view name);

// Sets the normalizer, the pre-tokenizer and the decoder.
void ApplyScheme(const ByteLevelScheme& scheme, bool add_prefix_space,
                 Pipeline& pipeline);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_BYTE_LEVEL_SCHEMES_H_
