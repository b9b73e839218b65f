#ifndef AMOEBA_COORDINATOR_TEXT_PIPELINE_H_
#define AMOEBA_COORDINATOR_TEXT_PIPELINE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/text/stages/added_tokens.h"
#include "coordinator/text/stages/stages.h"
#include "coordinator/text/stages/vocabulary.h"
#include "coordinator/text/tokenizer.h"

namespace amoeba {

// A tokenizer as data. Every file format is read into one of these.
struct Pipeline {
  std::shared_ptr<const Vocabulary> vocabulary;
  // Their ids may be in `vocabulary` or past it. Of two that have one id or one
  // content, the later counts.
  std::vector<AddedToken> added_tokens;

  // Encoding runs these in order on the text between added tokens.
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  WordModel model;
  // The post-processor: what `add_special_tokens` puts around the result.
  std::vector<int32_t> prefix;
  std::vector<int32_t> suffix;

  std::vector<DecodeStep> decoder;

  // The id of the added token or the piece that is spelled `content`.
  std::optional<int32_t> Find(std::string_view content) const;
};

absl::StatusOr<std::unique_ptr<Tokenizer>> MakeTokenizer(Pipeline pipeline);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_PIPELINE_H_
