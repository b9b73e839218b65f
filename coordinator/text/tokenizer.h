#ifndef AMOEBA_COORDINATOR_TEXT_TOKENIZER_H_
#define AMOEBA_COORDINATOR_TEXT_TOKENIZER_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "coordinator/text/marked_text.h"

namespace amoeba {

// Turns one stream of tokens into text as they arrive. Every piece that it
// returns is valid UTF-8, with U+FFFD for bytes that are not. Not thread-safe.
class Detokenizer {
 public:
  virtual ~Detokenizer() = default;

  // The text that `token` completes. Holds back an unfinished character. An id
  // past the vocabulary, which a padded model can sample, has no text.
  virtual std::string Push(int32_t token) = 0;
  // What was held back, at the end of the stream.
  virtual std::string Flush() = 0;
};

// The ids of the tokens that give a chat its structure.
using ControlTokens = absl::flat_hash_set<int32_t>;

// A model's vocabulary and its rules. Safe to use from any thread.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // Special tokens that are spelled out in `text` always become their ids.
  // `add_special_tokens` adds the model's own, such as BOS. Fails if `text` is
  // not UTF-8.
  virtual absl::StatusOr<std::vector<int32_t>> Encode(
      std::string_view text, bool add_special_tokens) const = 0;

  // The special tokens, and the other added tokens that are markup. `templates`
  // is the source of the model's chat templates. A tokenizer with added tokens
  // overrides this and `EncodeChat`.
  virtual ControlTokens FindControlTokens(
      std::string_view /*templates*/) const {
    return {};
  }

  // As `Encode`, but a `control` token needs all of its spelling to be trusted.
  // Elsewhere its characters are encoded like any others.
  virtual absl::StatusOr<std::vector<int32_t>> EncodeChat(
      const MarkedText& chat, const ControlTokens& /*control*/,
      bool add_special_tokens) const {
    return Encode(chat.text(), add_special_tokens);
  }

  // Decodes what follows `context`, which only decides whether the first token
  // keeps its leading space. The tokenizer outlives the result.
  virtual std::unique_ptr<Detokenizer> NewDetokenizer(
      std::span<const int32_t> context, bool skip_special_tokens) const = 0;

  // The bytes that `token` stands for within a text. They need not be UTF-8.
  virtual std::string TokenBytes(int32_t token) const = 0;
};

// All that a checkpoint says about text.
struct TextModel {
  std::unique_ptr<Tokenizer> tokenizer;
  // Template sources by name: "default", and for some models "tool_use".
  std::map<std::string, std::string> chat_templates;
  // Variables for templates, such as "bos_token", and their text.
  std::map<std::string, std::string> special_tokens;
  // Those that the tokenizer's files name; `ModelSpec::eos_tokens` has more.
  std::vector<int32_t> eos_tokens;
  // A translation model's tokens for its languages, by code. A source text has
  // one at its start or, in the older form, after its end token.
  std::map<std::string, int32_t> languages;
  bool language_follows_text = false;
};

// Reads a Hugging Face folder or a GGUF file. Needs no weights. Fails with
// kNotFound if, and only if, the model comes with no tokenizer at all.
absl::StatusOr<TextModel> LoadTextModel(const std::filesystem::path& path);

// `bytes` with U+FFFD in place of whatever is not UTF-8.
std::string ToValidUtf8(std::string_view bytes);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_TOKENIZER_H_
