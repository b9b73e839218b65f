#ifndef AMOEBA_COORDINATOR_TEXT_TIKTOKEN_FORMAT_H_
#define AMOEBA_COORDINATOR_TEXT_TIKTOKEN_FORMAT_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "coordinator/text/pipeline.h"
#include "coordinator/text/tokenizer_config.h"

namespace amoeba {

// Reads a tiktoken.model, which has only pieces and their ranks. How text is
// split is in the model's own code, so `config` must name Kimi's class.
absl::StatusOr<Pipeline> ReadTiktoken(const std::filesystem::path& path,
                                      const TokenizerConfig& config);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_TIKTOKEN_FORMAT_H_
