#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_DECODERS_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_DECODERS_H_

#include <string>
#include <vector>

#include "coordinator/text/stages/stages.h"

namespace amoeba {

DecodeStep ByteLevelDecoder();
DecodeStep ByteFallbackDecoder();
DecodeStep ReplaceDecoder(std::string from, std::string to);

// Turns `mark` into spaces; with `drop_in_first`, the first token loses it.
DecodeStep MetaspaceDecoder(std::string mark, bool drop_in_first);

// Removes one `prefix` from the front of the first token.
DecodeStep StripFirstDecoder(std::string prefix);

// Puts a space between tokens, as a tokenizer that has no decoder does.
DecodeStep SpacedDecoder();

// The steps for a sentencepiece vocabulary. `has_prefix` says that encoding
// puts a space before the text.
std::vector<DecodeStep> SentencePieceDecoder(bool has_prefix);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_DECODERS_H_
