#include "coordinator/text/tiktoken_format.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "coordinator/text/byte_level_schemes.h"
#include "coordinator/text/stages/bpe.h"
#include "coordinator/text/stages/byte_spelling.h"
#include "coordinator/text/tokenizer_file.h"

namespace amoeba {
namespace {

// Each line has a piece in base64, and its rank, which is also its id.
absl::StatusOr<std::shared_ptr<const Vocabulary>> ParseRanks(
    std::string_view text) {
  std::vector<std::string> pieces;
  for (int number = 0;
       const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::vector<std::string_view> fields =
        absl::StrSplit(line, absl::ByAsciiWhitespace(), absl::SkipEmpty());
    if (fields.empty()) continue;
    std::string bytes;
    int64_t rank = 0;
    if (fields.size() != 2 || !absl::Base64Unescape(fields[0], &bytes) ||
        !absl::SimpleAtoi(fields[1], &rank)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "line ", number, " is not a piece in base64 and its rank"));
    }
    std::string piece = ToByteLevel(bytes);
    ABSL_RETURN_IF_ERROR(CheckToken(rank, piece));
    if (rank >= std::ssize(pieces)) pieces.resize(rank + 1);
    if (!pieces[rank].empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("line ", number, " repeats the rank ", rank));
    }
    pieces[rank] = std::move(piece);
  }
  ABSL_ASSIGN_OR_RETURN(auto vocabulary, Vocabulary::Create(std::move(pieces)));
  // Text that has such a byte would lose it.
  for (int byte = 0; byte < 256; ++byte) {
    if (!vocabulary->Find(
            ToByteLevel(std::string(1, static_cast<char>(byte))))) {
      return absl::InvalidArgumentError(
          absl::StrCat("there is no piece for the byte ", byte));
    }
  }
  return vocabulary;
}

}  // namespace

absl::StatusOr<Pipeline> ReadTiktoken(const std::filesystem::path& path,
                                      const TokenizerConfig& config) {
  if (config.tokenizer_class != "TikTokenTokenizer") {
    return InFile(path.parent_path() / "tokenizer_config.json",
                  absl::InvalidArgumentError(absl::StrCat(
                      "the tokenizer_class \"", config.tokenizer_class,
                      "\" is not supported with a tiktoken.model")));
  }
  Pipeline pipeline;
  ApplyScheme(*FindByteLevelScheme("kimi-k2"), /*add_prefix_space=*/false,
              pipeline);
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTokenizerFile(path));
  ABSL_ASSIGN_OR_RETURN(pipeline.vocabulary, InFile(path, ParseRanks(text)));
  // The pair that makes the piece of the lowest rank merges first.
  std::vector<float> scores(pipeline.vocabulary->size());
  for (size_t id = 0; id < scores.size(); ++id)
    scores[id] = -static_cast<float>(id);
  pipeline.model =
      BpeFromScores(pipeline.vocabulary, scores, {.ignore_merges = true});
  return pipeline;
}

}  // namespace amoeba
