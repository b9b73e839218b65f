#include <cstdint>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "client/command/hub/hub.h"
#include "client/command/verbs.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba::client {

absl::Status Tokenize(const TokenizeOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path path,
                        ResolveModel(options.model, ModelFiles::kTextOnly));
  ABSL_ASSIGN_OR_RETURN(const TextModel model, LoadTextModel(path));
  ABSL_ASSIGN_OR_RETURN(const std::string text,
                        ReadStandardInput(kMaxInputBytes));
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<int32_t> ids,
      model.tokenizer->Encode(text, !options.no_special_tokens));
  std::cout << '[' << absl::StrJoin(ids, ", ") << "]\n";
  return absl::OkStatus();
}

}  // namespace amoeba::client
