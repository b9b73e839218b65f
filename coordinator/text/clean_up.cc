#include "coordinator/text/clean_up.h"

#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"

namespace amoeba {
namespace {

// Each loses its spaces in the text that those before it have left.
constexpr auto kPatterns = std::to_array<std::string_view>(
    {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"});

class CleaningDetokenizer final : public Detokenizer {
 public:
  explicit CleaningDetokenizer(std::unique_ptr<Detokenizer> inner)
      : inner_(std::move(inner)) {}

  std::string Push(int32_t token) override {
    return Clean(inner_->Push(token), /*at_end=*/false);
  }
  std::string Flush() override {
    return Clean(inner_->Flush(), /*at_end=*/true);
  }

 private:
  std::string Clean(std::string text, bool at_end) {
    for (size_t i = 0; i < kPatterns.size(); ++i) {
      const std::string_view pattern = kPatterns[i];
      const std::string input = held_[i] + text;
      std::string_view rest = input;
      text.clear();
      while (!rest.empty()) {
        if (rest.starts_with(pattern)) {
          text += absl::StripAsciiWhitespace(pattern);
          rest.remove_prefix(pattern.size());
        } else if (!at_end && pattern.starts_with(rest)) {
          break;
        } else {
          text += rest.front();
          rest.remove_prefix(1);
        }
      }
      held_[i] = rest;
    }
    return text;
  }

  std::unique_ptr<Detokenizer> inner_;
  std::array<std::string, kPatterns.size()> held_;
};

class CleaningTokenizer final : public Tokenizer {
 public:
  explicit CleaningTokenizer(std::unique_ptr<Tokenizer> inner)
      : inner_(std::move(inner)) {}

  absl::StatusOr<std::vector<int32_t>> Encode(
      std::string_view text, bool add_special_tokens) const override {
    return inner_->Encode(text, add_special_tokens);
  }

  ControlTokens FindControlTokens(std::string_view templates) const override {
    return inner_->FindControlTokens(templates);
  }

  absl::StatusOr<std::vector<int32_t>> EncodeChat(
      const MarkedText& chat, const ControlTokens& control,
      bool add_special_tokens) const override {
    return inner_->EncodeChat(chat, control, add_special_tokens);
  }

  std::unique_ptr<Detokenizer> NewDetokenizer(
      std::span<const int32_t> context,
      bool skip_special_tokens) const override {
    return std::make_unique<CleaningDetokenizer>(
        inner_->NewDetokenizer(context, skip_special_tokens));
  }

  std::string TokenBytes(int32_t token) const override {
    return inner_->TokenBytes(token);
  }

 private:
  std::unique_ptr<Tokenizer> inner_;
};

}  // namespace

std::unique_ptr<Tokenizer> WithSpacesCleanedUp(
    std::unique_ptr<Tokenizer> tokenizer) {
  return std::make_unique<CleaningTokenizer>(std::move(tokenizer));
}

}  // namespace amoeba
