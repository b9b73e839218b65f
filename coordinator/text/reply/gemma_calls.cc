#include "coordinator/text/reply/gemma_calls.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "coordinator/text/reply/cursor.h"
#include "coordinator/text/reply/readings.h"

namespace amoeba {
namespace {

constexpr std::string_view kQuote = "<|\"|>";

// Spells the arguments as JSON. `MakeCall` then checks numbers and words.
class GemmaScanner : public Cursor {
 public:
  using Cursor::Cursor;

  std::optional<ToolCall> Call() {
    if (!Skip(kGemmaOpen) || !Skip("call:")) return std::nullopt;
    const std::string_view name = Word("{<");
    if (!Value(0) || !Close(kGemmaClose)) return std::nullopt;
    return MakeCall(name, json_);
  }

 private:
  // Passes and returns what comes before the first of the characters `ends`.
  std::string_view Word(std::string_view ends) {
    const size_t size = std::min(text_.find_first_of(ends), text_.size());
    return absl::StripAsciiWhitespace(
        std::exchange(text_, text_.substr(size)).substr(0, size));
  }

  // Its opening mark has been passed.
  bool String() {
    const std::optional<std::string_view> text = Until(kQuote);
    if (text) json_ += Quote(*text);
    return text.has_value();
  }

  bool Key() {
    if (Skip(kQuote)) {
      if (!String()) return false;
    } else {
      const std::string_view key = Word(":,{}<\"");
      if (key.empty()) return false;
      json_ += Quote(key);
    }
    json_ += ": ";
    return Skip(":");
  }

  bool Members(bool has_keys, size_t depth) {
    const std::string_view close = has_keys ? "}" : "]";
    json_ += has_keys ? '{' : '[';
    for (bool is_first = true; !Skip(close); is_first = false) {
      if (!is_first && !Skip(",")) return false;
      if (!is_first) json_ += ", ";
      if ((has_keys && !Key()) || !Value(depth + 1)) return false;
    }
    json_ += close;
    return true;
  }

  bool Value(size_t depth) {
    if (depth > kMaxDepth) return false;
    if (Skip(kQuote)) return String();
    if (Skip("{")) return Members(/*has_keys=*/true, depth);
    if (Skip("[")) return Members(/*has_keys=*/false, depth);
    const std::string_view word = Word(",:{}[]<\"");
    // The template writes null as Python does.
    json_ += word == "None" ? "null" : word;
    return !word.empty();
  }

  std::string json_;
};

}  // namespace

std::optional<CallReader::Block> ReadGemmaCall(std::string_view text) {
  GemmaScanner scanner(text);
  std::optional<ToolCall> call = scanner.Call();
  if (!call) return std::nullopt;
  return CallReader::Block{{*std::move(call)},
                           text.size() - scanner.bytes_left()};
}

}  // namespace amoeba
