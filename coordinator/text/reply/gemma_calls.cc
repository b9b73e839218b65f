#include "coordinator/text/reply/gemma_calls.h"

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

  CallReader::Block Call() {
    const size_t size = text_.size();
    CallReader::Block block;
    if (!Skip(kGemmaOpen) || !Skip("call:")) return block;
    const std::string_view name = Word("{<");
    const bool has_value = Value(0);
    if (const auto call = has_value && Close(kGemmaClose)
                              ? MakeCall(name, json_)
                              : std::nullopt)
      return {{*call}, size - text_.size()};
    if (has_value) json_.pop_back();
    block.AddOpen(name, json_);
    return block;
  }

 private:
  // Passes and returns what comes before the first of the characters `ends`, if
  // one comes.
  std::string_view Word(std::string_view ends) {
    const size_t size = text_.find_first_of(ends);
    if (size == std::string_view::npos) return {};
    return absl::StripAsciiWhitespace(
        std::exchange(text_, text_.substr(size)).substr(0, size));
  }

  // Its opening mark has been passed.
  bool String() {
    const std::optional<std::string_view> text = Until(kQuote);
    json_ += Quote(text.value_or(AllBefore(kQuote)));
    if (!text) json_.pop_back();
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

CallReader::Block ReadGemmaCall(std::string_view text) {
  return GemmaScanner(text).Call();
}

}  // namespace amoeba
