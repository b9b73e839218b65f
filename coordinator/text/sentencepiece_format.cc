#include "coordinator/text/sentencepiece_format.h"

#include <sentencepiece_model.pb.h>
#include <sentencepiece_processor.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "coordinator/text/stages/decoders.h"
#include "coordinator/text/stages/precompiled.h"
#include "coordinator/text/tokenizer_file.h"

namespace amoeba {
namespace {

absl::Status Convert(const sentencepiece::util::Status& status) {
  return status.ok() ? absl::OkStatus()
                     : absl::InvalidArgumentError(status.message());
}

// The library would put its space before every stretch between added tokens.
PreTokenizer DummyPrefix(bool after_added_tokens) {
  return [after_added_tokens](Word word, WordSink sink) {
    if (!word.at_start && !after_added_tokens) return sink(word);
    return sink({absl::StrCat(" ", word.text), word.at_start});
  };
}

absl::StatusOr<Pipeline> Parse(const std::string& bytes,
                               const TokenizerConfig& config) {
  auto proto = std::make_unique<sentencepiece::ModelProto>();
  // The rules follow the pieces, so a file cut among those has none.
  if (!proto->ParseFromString(bytes) || !proto->has_normalizer_spec()) {
    return absl::InvalidArgumentError(
        "this is not a whole sentencepiece model");
  }
  Pipeline pipeline;
  std::vector<std::string> pieces;
  for (const auto& piece : proto->pieces()) {
    using Piece = sentencepiece::ModelProto::SentencePiece;
    if (piece.type() == Piece::CONTROL || piece.type() == Piece::UNKNOWN) {
      pipeline.added_tokens.push_back(
          {.id = static_cast<int32_t>(pieces.size()),
           .content = std::string(piece.piece()),
           .special = true});
    }
    pieces.emplace_back(piece.piece());
  }
  if (config.tokenizer_class == "T5Tokenizer") {
    // Its sentinels follow the pieces, and count down.
    const int64_t last = std::ssize(pieces) + config.extra_ids - 1;
    ABSL_RETURN_IF_ERROR(CheckToken(last, ""));
    for (int i = 0; i < config.extra_ids; ++i) {
      pipeline.added_tokens.push_back(
          {.id = static_cast<int32_t>(last - i),
           .content = absl::StrCat("<extra_id_", i, ">"),
           .special = true});
    }
  }
  ABSL_ASSIGN_OR_RETURN(pipeline.vocabulary,
                        Vocabulary::Create(std::move(pieces)));

  sentencepiece::NormalizerSpec& rules = *proto->mutable_normalizer_spec();
  // The library would follow a damaged map out of its bounds.
  if (!rules.precompiled_charsmap().empty()) {
    ABSL_RETURN_IF_ERROR(
        PrecompiledNormalizer(rules.precompiled_charsmap()).status());
  }
  const bool has_prefix =
      config.add_prefix_space.value_or(rules.add_dummy_prefix());
  // A model that trims whitespace would lose a space that it did not add.
  const bool trims = rules.remove_extra_whitespaces();
  rules.set_add_dummy_prefix(has_prefix && trims);
  if (has_prefix && !trims) {
    pipeline.pre_tokenizers = {DummyPrefix(config.legacy)};
  }
  pipeline.decoder = SentencePieceDecoder(has_prefix);

  auto processor = std::make_shared<sentencepiece::SentencePieceProcessor>();
  // The self-test was recorded with the prefix that was changed above.
  proto->clear_self_test_data();
  ABSL_RETURN_IF_ERROR(Convert(processor->Load(std::move(proto))));
  pipeline.model = [processor](std::string_view text,
                               std::vector<int32_t>& ids) {
    std::vector<int> more;
    const absl::Status status = Convert(processor->Encode(text, &more));
    ids.insert(ids.end(), more.begin(), more.end());
    return status;
  };
  return pipeline;
}

}  // namespace

absl::StatusOr<Pipeline> ReadSentencePiece(const std::filesystem::path& path,
                                           const TokenizerConfig& config) {
  ABSL_ASSIGN_OR_RETURN(const std::string bytes, ReadTokenizerFile(path));
  return InFile(path, Parse(bytes, config));
}

}  // namespace amoeba
