#include "coordinator/text/pipeline.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

// Pre-tokenizers call each other, so their number is a depth of stack.
constexpr size_t kMaxPreTokenizers = 64;
// Keeps positions in a word within 32 bits, even after normalizing.
constexpr size_t kMaxTextBytes = size_t{64} << 20;
// Code points that Unicode keeps free of characters, and so no model knows and
// no normalizer changes.
constexpr std::string_view kUnknownCharacter = "\U0010FFFF";
constexpr std::string_view kTracer = "\uFDD0";

// One text to encode. A plain one has no control tokens, and needs no marks.
struct Input {
  // Whether `token` counts where it is spelled at this offset of `part`, which
  // is a view into `text`.
  bool Allows(const AddedToken& token, std::string_view part, size_t at) const {
    const size_t begin = part.data() - text.data() + at;
    return !control.contains(token.id) ||
           marks.IsTrusted(begin, begin + token.content.size());
  }

  std::string_view text;
  const MarkedText& marks;
  const ControlTokens& control;
};

// The trusted control tokens of a normalized text: each one's id, by the offset
// at which its first character ends.
using TracedTokens = std::map<size_t, int32_t>;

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
    as_written_ = pipeline_.added_tokens;
    for (AddedToken& token : pipeline_.added_tokens) {
      ABSL_RETURN_IF_ERROR(CheckToken(token.id, token.content));
      added_[token.id] = &token;
      // It could match half of a character.
      if (!IsValidUtf8(token.content)) continue;
      // It then decodes as the normalized text that it was found in.
      if (token.normalized) {
        unnormalized_finder_.Add(token);
        ABSL_ASSIGN_OR_RETURN(token.content, Normalize(token.content));
      }
      (token.normalized ? normalized_finder_ : raw_finder_).Add(token);
    }
    // A model without a token for unknown characters may fail here.
    pipeline_.model(kUnknownCharacter, unknown_ids_).IgnoreError();
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<int32_t>> Encode(
      std::string_view text, bool add_special_tokens) const override {
    return Run({text, MarkedText(), ControlTokens()}, add_special_tokens);
  }

  ControlTokens FindControlTokens(std::string_view templates) const override {
    ControlTokens control;
    for (const AddedToken& token : as_written_) {
      if (IsControlToken(token, templates)) control.insert(token.id);
    }
    return control;
  }

  absl::StatusOr<std::vector<int32_t>> EncodeChat(
      const MarkedText& chat, const ControlTokens& control,
      bool add_special_tokens) const override {
    return Run({chat.text(), chat, control}, add_special_tokens);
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
  absl::StatusOr<std::vector<int32_t>> Run(const Input& input,
                                           bool add_special_tokens) const {
    const std::string_view text = input.text;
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
        {text, /*at_start=*/true},
        [&](const AddedToken& token, size_t at) {
          return input.Allows(token, text, at);
        },
        ids, [&](Word raw) { return EncodeGap(raw, input, ids); }));
    if (add_special_tokens) {
      ids.insert(ids.end(), pipeline_.suffix.begin(), pipeline_.suffix.end());
    }
    return ids;
  }

  // Encodes what lies between the added tokens that are not normalized.
  absl::Status EncodeGap(Word raw, const Input& input,
                         std::vector<int32_t>& ids) const {
    ABSL_ASSIGN_OR_RETURN(const std::string normal, Normalize(raw.text));
    const bool marks_fit = input.control.empty() ||
                           normalized_finder_.empty() || normal == raw.text;
    TracedTokens traced;
    if (!marks_fit) {
      ABSL_ASSIGN_OR_RETURN(traced, Trace(raw.text, normal, input));
    }
    const auto counts = [&](const AddedToken& token, size_t at) {
      if (!input.control.contains(token.id)) return true;
      if (marks_fit) return input.Allows(token, raw.text, at);
      const auto found = traced.upper_bound(at);
      return found != traced.end() && found->second == token.id &&
             found->first <= at + token.content.size();
    };
    return normalized_finder_.Split(
        {normal, raw.at_start}, counts, ids,
        [&](Word word) { return EncodeWord(word, 0, input, ids); });
  }

  // Normalizers move text, and can make a control token of a client's
  // look-alike. So this normalizes `raw` again with a tracer inside each
  // trusted control token, and sees where in `normal` the tracers end up.
  absl::StatusOr<TracedTokens> Trace(std::string_view raw,
                                     std::string_view normal,
                                     const Input& input) const {
    const auto is_trusted = [&](const AddedToken& token, size_t at) {
      return input.control.contains(token.id) && input.Allows(token, raw, at);
    };
    std::string text;
    std::vector<int32_t> owners;  // Of each tracer; -1 if `raw` itself has it.
    for (size_t at = 0; at < raw.size();) {
      const AddedToken* token = unnormalized_finder_.Match(raw, at, is_trusted);
      const std::string_view first = FirstChar(raw.substr(at));
      text += first;
      if (token != nullptr) {
        absl::StrAppend(&text, kTracer, token->content.substr(first.size()));
        owners.push_back(token->id);
      } else if (first == kTracer) {
        owners.push_back(-1);
      }
      at += token != nullptr ? token->content.size() : first.size();
    }
    TracedTokens traced;
    if (text.size() == raw.size()) return traced;
    ABSL_ASSIGN_OR_RETURN(text, Normalize(text));
    std::string untraced;
    size_t seen = 0;
    for (const std::string_view part : absl::StrSplit(text, kTracer)) {
      untraced += part;
      if (seen == owners.size()) continue;
      const int32_t owner = owners[seen++];
      if (owner < 0) untraced += kTracer;
      if (owner >= 0) traced[untraced.size()] = owner;
    }
    if (seen == owners.size() && untraced == normal) return traced;
    return absl::InvalidArgumentError(
        "the tokenizer's normalizer rewrites the chat template's control "
        "tokens, so they cannot be told from the messages' text. Send the "
        "prompt as text.");
  }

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
  absl::Status EncodeWord(Word word, size_t stage, const Input& input,
                          std::vector<int32_t>& ids) const {
    if (word.text.empty()) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(
        CheckGrowth(std::max(word.text.size(), ids.size()), input.text.size()));
    if (stage == pipeline_.pre_tokenizers.size()) {
      return RunModel(word.text, input.control, ids);
    }
    return pipeline_.pre_tokenizers[stage](word, [&](Word part) {
      return EncodeWord(part, stage + 1, input, ids);
    });
  }

  // A model can have control tokens among its own pieces, as T5's has </s>.
  // Each that it finds is spelled out instead.
  absl::Status RunModel(std::string_view word, const ControlTokens& control,
                        std::vector<int32_t>& ids) const {
    const auto start = std::ssize(ids);
    ABSL_RETURN_IF_ERROR(pipeline_.model(word, ids));
    const auto is_control = [&](int32_t id) {
      return control.contains(id) && std::ranges::count(unknown_ids_, id) == 0;
    };
    if (std::none_of(ids.begin() + start, ids.end(), is_control)) {
      return absl::OkStatus();
    }
    const std::vector<int32_t> found(ids.begin() + start, ids.end());
    ids.resize(start);
    for (const int32_t id : found) {
      if (!is_control(id)) {
        ids.push_back(id);
        continue;
      }
      const std::string_view piece = pipeline_.vocabulary->Piece(id);
      if (pipeline_.vocabulary->AppendBytePieces(piece, ids)) continue;
      for (const std::string_view character : Chars(piece)) {
        ABSL_RETURN_IF_ERROR(pipeline_.model(character, ids));
      }
    }
    return absl::OkStatus();
  }

  Pipeline pipeline_;
  absl::flat_hash_map<int32_t, const AddedToken*> added_;
  AddedTokenFinder raw_finder_;
  AddedTokenFinder normalized_finder_;
  // The tokens of `normalized_finder_`, as a template spells them.
  AddedTokenFinder unnormalized_finder_;
  std::vector<AddedToken> as_written_;
  std::vector<int32_t> unknown_ids_;  // What an unknown character becomes.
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
