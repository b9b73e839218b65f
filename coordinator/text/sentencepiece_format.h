#ifndef AMOEBA_COORDINATOR_TEXT_SENTENCEPIECE_FORMAT_H_
#define AMOEBA_COORDINATOR_TEXT_SENTENCEPIECE_FORMAT_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "coordinator/text/pipeline.h"
#include "coordinator/text/tokenizer_config.h"

namespace amoeba {

// Reads a tokenizer.model. The sentencepiece library encodes the text between
// added tokens, and the model's control pieces become special tokens.
absl::StatusOr<Pipeline> ReadSentencePiece(const std::filesystem::path& path,
                                           const TokenizerConfig& config);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_SENTENCEPIECE_FORMAT_H_
