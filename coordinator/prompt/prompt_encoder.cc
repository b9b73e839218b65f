#include "coordinator/prompt/prompt_encoder.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

// Tokenizing takes up to 250 times a text's size in memory.
constexpr size_t kShortTextBytes = size_t{64} << 10;

// Counts the tokens of a long text piece by piece, and stops once they are too
// many. The margin is for what the cuts may add.
absl::Status CheckMayFit(const Tokenizer& tokenizer, std::string_view text,
                         int max_seq_length) {
  int64_t tokens = 0;
  int64_t margin = max_seq_length / 4;
  for (size_t start = 0; start < text.size(); start += kShortTextBytes) {
    const std::string_view piece = text.substr(start, kShortTextBytes);
    ABSL_ASSIGN_OR_RETURN(
        const std::vector<int32_t> ids,
        tokenizer.Encode(ToValidUtf8(piece), /*add_special_tokens=*/false));
    tokens += std::ssize(ids);
    margin += 64;
    if (tokens > max_seq_length + margin) {
      return PromptTooLong(max_seq_length, "The prompt has ", tokens,
                           " tokens in the first ", start + piece.size(),
                           " of its ", text.size(), " bytes, but the limit is ",
                           max_seq_length, " tokens");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckMessageCount(size_t messages) {
  if (messages >= 1 && messages <= kMaxChatMessages) return absl::OkStatus();
  return Invalid("The chat has ", messages,
                 " messages, but must have from 1 to ", kMaxChatMessages);
}

PromptEncoder::PromptEncoder(std::unique_ptr<Tokenizer> tokenizer,
                             ChatFormat chat_format)
    : tokenizer_(std::move(tokenizer)), chat_format_(std::move(chat_format)) {
  if (tokenizer_ == nullptr) return;
  control_tokens_ = tokenizer_->FindControlTokens(
      absl::StrCat(chat_format_.Source(/*has_tools=*/false),
                   chat_format_.Source(/*has_tools=*/true)));
}

absl::StatusOr<std::vector<int32_t>> PromptEncoder::Tokenize(
    const Prompt& prompt, bool add_special_tokens, int max_seq_length,
    bool must_fit) const {
  if (const auto* ids = std::get_if<std::vector<int32_t>>(&prompt)) return *ids;
  if (!tokenizer_) return NoTokenizer("text");
  const auto* chat = std::get_if<Chat>(&prompt);
  MarkedText rendered;
  if (chat != nullptr) {
    ABSL_RETURN_IF_ERROR(CheckMessageCount(chat->messages.size()));
    ABSL_ASSIGN_OR_RETURN(rendered, chat_format_.RenderMarked(*chat));
  }
  const std::string& text =
      chat ? rendered.text() : std::get<std::string>(prompt);
  const auto encode = [&] {
    return chat ? tokenizer_->EncodeChat(rendered, control_tokens_,
                                         add_special_tokens)
                : tokenizer_->Encode(text, add_special_tokens);
  };
  if (text.size() <= kShortTextBytes) return encode();
  const int64_t most = std::max(int64_t{1} << 20, int64_t{16} * max_seq_length);
  if (std::ssize(text) > most) {
    return PromptTooLong(max_seq_length, "The prompt has ", text.size(),
                         " bytes, but the limit is ", most, " bytes");
  }
  const absl::MutexLock turn(*long_text_turn_);
  if (must_fit && max_seq_length > 0) {
    ABSL_RETURN_IF_ERROR(CheckMayFit(*tokenizer_, text, max_seq_length));
  }
  return encode();
}

}  // namespace amoeba
