#ifndef AMOEBA_COORDINATOR_TEXT_JSON_FORMATS_H_
#define AMOEBA_COORDINATOR_TEXT_JSON_FORMATS_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "coordinator/text/pipeline.h"
#include "coordinator/text/tokenizer_config.h"

namespace amoeba {

// Reads a tokenizer.json, which describes every stage itself.
absl::StatusOr<Pipeline> ReadTokenizerJson(const std::filesystem::path& path);

// Reads a vocab.json and the merges.txt beside it. The tokenizer's class in
// `config` decides how text is split.
absl::StatusOr<Pipeline> ReadVocabAndMerges(const std::filesystem::path& path,
                                            const TokenizerConfig& config);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_JSON_FORMATS_H_
