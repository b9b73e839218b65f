#include "coordinator/text/pipeline.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

// Pre-tokenizers call each other, so their number is a depth of stack.
constexpr size_t kMaxPreTokenizers = 64;
// Keeps positions in a word within 32 bits, even after normalizing.
constexpr size_t kMaxTextBytes = size_t{64} << 20;

// Stages that feed each other could grow a text exponentially.
absl::Status CheckGrowth(size_t size, size_t input_bytes) {
  if (size <= kMaxGrowth * (input_bytes + 1)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the tokenizer's stages grow a text past the limit of ",
                   kMaxGrowth, " times"));
}

class PipelineTokenizer final : public Tokenizer {
 public:
  explicit PipelineTokenizer(Pipeline pipeline)
      : pipeline_(std::move(pipeline)) {}

  absl::Status IndexAddedTokens() {
    for (AddedToken& token : pipeline_.added_tokens) {
      ABSL_RETURN_IF_ERROR(CheckToken(token.id, token.content));
      added_[token.id] = &token;
      // It could match half of a character.
      if (!IsValidUtf8(token.content)) continue;
      // It then decodes as the normalized text that it was found in.
      if (token.normalized) {
        ABSL_ASSIGN_OR_RETURN(token.content, Normalize(token.content));
      }
      (token.normalized ? normalized_finder_ : raw_finder_).Add(token);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<int32_t>> Encode(
      std::string_view text, bool add_special_tokens) const override {
    if (text.size() > kMaxTextBytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("the text has ", text.size(),
                       " bytes, past the limit of ", kMaxTextBytes));
    }
    if (!IsValidUtf8(text)) {
      return absl::InvalidArgumentError("the text is not valid UTF-8");
    }
    std::vector<int32_t> ids;
    if (add_special_tokens) ids = pipeline_.prefix;
    ABSL_RETURN_IF_ERROR(raw_finder_.Split(
        {text, /*at_start=*/true}, ids, [&](Word raw) -> absl::Status {
          ABSL_ASSIGN_OR_RETURN(const std::string normal, Normalize(raw.text));
          return normalized_finder_.Split(
              {normal, raw.at_start}, ids,
              [&](Word word) { return EncodeWord(word, 0, text.size(), ids); });
        }));
    if (add_special_tokens) {
      ids.insert(ids.end(), pipeline_.suffix.begin(), pipeline_.suffix.end());
    }
    return ids;
  }

  std::unique_ptr<Detokenizer> NewDetokenizer(
      std::span<const int32_t> context,
      bool skip_special_tokens) const override;

  std::string TokenBytes(int32_t token) const override {
    return Decode(token, /*skip_special=*/false, /*is_first=*/false)
        .value_or("");
  }

  // Returns nothing for a token that is skipped or unknown.
  std::optional<std::string> Decode(int32_t id, bool skip_special,
                                    bool is_first) const {
    std::string_view piece = pipeline_.vocabulary->Piece(id);
    if (const auto found = added_.find(id); found != added_.end()) {
      const AddedToken& token = *found->second;
      if (skip_special && token.special) return std::nullopt;
      if (token.verbatim) return token.content;
      piece = token.content;
    }
    if (piece.empty()) return std::nullopt;
    std::string bytes(piece);
    for (const DecodeStep& step : pipeline_.decoder) {
      bytes = step(std::move(bytes), is_first);
    }
    return bytes;
  }

 private:
  absl::StatusOr<std::string> Normalize(std::string_view raw) const {
    std::string text(raw);
    for (const Normalizer& normalizer : pipeline_.normalizers) {
      if (text.empty()) break;
      ABSL_ASSIGN_OR_RETURN(text, normalizer(text));
      ABSL_RETURN_IF_ERROR(CheckGrowth(text.size(), raw.size()));
    }
    return text;
  }

  // Runs the pre-tokenizers from `stage` on, and then the model.
  absl::Status EncodeWord(Word word, size_t stage, size_t input_bytes,
                          std::vector<int32_t>& ids) const {
    if (word.text.empty()) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(
        CheckGrowth(std::max(word.text.size(), ids.size()), input_bytes));
    if (stage == pipeline_.pre_tokenizers.size()) {
      return pipeline_.model(word.text, ids);
    }
    return pipeline_.pre_tokenizers[stage](word, [&](Word part) {
      return EncodeWord(part, stage + 1, input_bytes, ids);
    });
  }

  Pipeline pipeline_;
  absl::flat_hash_map<int32_t, const AddedToken*> added_;
  AddedTokenFinder raw_finder_;
  AddedTokenFinder normalized_finder_;
};

class PipelineDetokenizer final : public Detokenizer {
 public:
  PipelineDetokenizer(const PipelineTokenizer& tokenizer,
                      std::span<const int32_t> context, bool skip_special)
      : tokenizer_(tokenizer),
        skip_special_(skip_special),
        is_first_(std::ranges::all_of(context, [&](int32_t token) {
          return !tokenizer.Decode(token, skip_special, /*is_first=*/true);
        })) {}

  std::string Push(int32_t token) override {
    const auto bytes = tokenizer_.Decode(token, skip_special_, is_first_);
    if (!bytes) return "";
    is_first_ = false;
    held_ += *bytes;
    return DrainUtf8(held_, /*at_end=*/false);
  }

  std::string Flush() override { return DrainUtf8(held_, /*at_end=*/true); }

 private:
  const PipelineTokenizer& tokenizer_;
  const bool skip_special_;
  bool is_first_;
  std::string held_;  // The start of a character.
};

std::unique_ptr<Detokenizer> PipelineTokenizer::NewDetokenizer(
    std::span<const int32_t> context, bool skip_special_tokens) const {
  return std::make_unique<PipelineDetokenizer>(*this, context,
                                               skip_special_tokens);
}

}  // namespace

std::optional<int32_t> Pipeline::Find(std::string_view content) const {
  for (const AddedToken& token : std::views::reverse(added_tokens)) {
    if (token.content == content) return token.id;
  }
  return vocabulary->Find(content);
}

absl::StatusOr<std::unique_ptr<Tokenizer>> MakeTokenizer(Pipeline pipeline) {
  if (pipeline.pre_tokenizers.size() > kMaxPreTokenizers) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there are more pre-tokenizers than the limit of ", kMaxPreTokenizers));
  }
  auto tokenizer = std::make_unique<PipelineTokenizer>(std::move(pipeline));
  ABSL_RETURN_IF_ERROR(tokenizer->IndexAddedTokens());
  return tokenizer;
}

}  // namespace amoeba
