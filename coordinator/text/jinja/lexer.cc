#include "coordinator/text/jinja/lexer.h"

#include <charconv>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "coordinator/text/jinja/runtime/unicode.h"
#include "coordinator/text/unicode.h"

namespace amoeba::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Longest first.
constexpr std::string_view kOperators[] = {
    "//", "**", "==", "!=", ">=", "<=", "+", "-", "/", "*", "%", "~", "[",
    "]",  "(",  ")",  "{",  "}",  ">",  "<", "=", ".", ":", "|", ","};

// Jinja reads every line ending as "\n", and drops the last.
std::string Normalize(std::string_view source) {
  absl::ConsumePrefix(&source, "\uFEFF");
  std::string text =
      absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// These take a piece of syntax from the front of `text`, if it is there.

// The "-" or "+" after the opening of a tag.
char TakeSign(std::string_view& text) {
  if (!text.starts_with('-') && !text.starts_with('+')) return 0;
  return static_cast<char>(PopFront(text));
}

// The close of a tag, with the white space that goes with it.
bool TakeClose(std::string_view& text, std::string_view close, bool trim_line) {
  std::string_view rest = text;
  const char sign = TakeSign(rest);
  if (!absl::ConsumePrefix(&rest, close)) return false;
  if (sign == '+' && !trim_line) return false;
  if (sign == '-') rest = StripLeft(rest);
  if (sign == 0 && trim_line) absl::ConsumePrefix(&rest, "\n");
  text = rest;
  return true;
}

// The rest of a block tag that holds only `word`.
bool TakeBareTag(std::string_view& text, std::string_view word,
                 bool trim_line) {
  std::string_view rest = StripLeft(text);
  if (!absl::ConsumePrefix(&rest, word)) return false;
  rest = StripLeft(rest);
  if (!TakeClose(rest, "%}", trim_line)) return false;
  text = rest;
  return true;
}

// Digits, with single underscores between them.
bool TakeDigits(std::string_view& text, bool (*is_digit)(unsigned char)) {
  const size_t size = text.size();
  while (!text.empty() &&
         (is_digit(text[0]) || (text[0] == '_' && text.size() < size &&
                                text.size() > 1 && is_digit(text[1])))) {
    text.remove_prefix(1);
  }
  return text.size() < size;
}

// The fraction or exponent of a number: one of `marks`, then digits.
bool TakeFloatPart(std::string_view& text, std::string_view marks) {
  if (text.empty() || marks.find(text[0]) == kNotFound) return false;
  std::string_view rest = text.substr(1);
  if (text[0] != '.') TakeSign(rest);
  if (!TakeDigits(rest, absl::ascii_isdigit)) return false;
  text = rest;
  return true;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source), counted_(source) {}

  std::vector<Token> Run() && {
    for (size_t at = FindTag(); at != kNotFound; at = FindTag()) {
      const char kind = rest_[at + 1];
      std::string_view inside = rest_.substr(at + 2);
      EmitText(at, TakeSign(inside), /*block=*/kind != '{');
      const Position start = Here();
      rest_ = inside;
      if (kind == '#') {
        SkipComment(start);
      } else if (kind == '%' && TakeBareTag(rest_, "raw", false)) {
        LexRaw(start);
      } else {
        LexTag(start, /*block=*/kind == '%');
      }
    }
    EmitText(rest_.size(), 0, /*block=*/false);
    tokens_.push_back({Token::kEnd, Here()});
    return std::move(tokens_);
  }

 private:
  Position Here() {
    for (; counted_.size() > rest_.size(); counted_.remove_prefix(1)) {
      if (counted_[0] == '\n') {
        position_ = {position_.line + 1, 1};
      } else if (!IsContinuationByte(counted_[0])) {
        ++position_.column;
      }
    }
    return position_;
  }

  size_t FindTag() const {
    for (size_t at = 0; at + 1 < rest_.size(); ++at) {
      const char next = rest_[at + 1];
      if (rest_[at] == '{' && (next == '{' || next == '%' || next == '#')) {
        return at;
      }
    }
    return kNotFound;
  }

  // Takes the `size` bytes before a tag that opens with `sign`.
  void EmitText(size_t size, char sign, bool block) {
    const Position start = Here();
    std::string_view text = rest_.substr(0, size);
    rest_.remove_prefix(size);
    if (sign == '-') {
      text = StripRight(text);
    } else if (sign == 0 && block) {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || start.column == 1) &&
          StripLeft(text.substr(line)).empty()) {
        text = text.substr(0, line);
      }
    }
    if (!text.empty()) tokens_.push_back({Token::kText, start, "", text});
  }

  void SkipComment(Position start) {
    const size_t end = rest_.find("#}");
    if (end == kNotFound) FailAt(start, "this comment has no closing '#}'");
    rest_.remove_prefix(end == 0 ? 0 : end - 1);
    while (!TakeClose(rest_, "#}", true)) rest_.remove_prefix(1);
  }

  void LexRaw(Position start) {
    for (size_t at = rest_.find("{%"); at != kNotFound;
         at = rest_.find("{%", at + 1)) {
      std::string_view after = rest_.substr(at + 2);
      const char sign = TakeSign(after);
      if (TakeBareTag(after, "endraw", true)) {
        EmitText(at, sign, /*block=*/true);
        rest_ = after;
        return;
      }
    }
    FailAt(start, "this raw block has no 'endraw'");
  }

  void LexTag(Position start, bool block) {
    const std::string close = block ? "%}" : "}}";
    tokens_.push_back({block ? Token::kBlockBegin : Token::kPrintBegin, start});
    // Inside braces, "}}" closes dictionaries rather than the tag.
    int braces = 0;
    while (true) {
      rest_ = StripLeft(rest_);
      if (rest_.empty()) FailAt(start, "this tag has no closing '", close, "'");
      const Position position = Here();
      if (braces <= 0 && TakeClose(rest_, close, block)) {
        tokens_.push_back(
            {block ? Token::kBlockEnd : Token::kPrintEnd, position, close});
        return;
      }
      if (rest_[0] == '{') ++braces;
      if (rest_[0] == '}') --braces;
      const std::string_view before = rest_;
      const std::optional<Value> literal = TakeToken();
      tokens_.push_back({literal.has_value() ? Token::kLiteral : Token::kWord,
                         position, std::string(TakenSince(before)),
                         literal.value_or(Value())});
    }
  }

  std::string_view TakenSince(std::string_view before) const {
    return before.substr(0, before.size() - rest_.size());
  }

  // Returns the value of a literal, and nothing for a word.
  std::optional<Value> TakeToken() {
    if (absl::ascii_isdigit(rest_[0])) return TakeNumber();
    if (rest_[0] == '"' || rest_[0] == '\'') return TakeString();
    if (StartsName(rest_)) {
      while (StartsName(rest_) ||
             (!rest_.empty() && absl::ascii_isdigit(rest_[0]))) {
        PopFront(rest_);
      }
      return std::nullopt;
    }
    for (const std::string_view symbol : kOperators) {
      if (absl::ConsumePrefix(&rest_, symbol)) return std::nullopt;
    }
    FailAt(position_, "unexpected character '", Substring(rest_, 0, 1), "'");
  }

  Value TakeNumber() {
    const std::string prefix = absl::AsciiStrToLower(rest_.substr(0, 2));
    int base = 10;
    if (prefix == "0b") base = 2;
    if (prefix == "0o") base = 8;
    if (prefix == "0x") base = 16;
    if (base != 10) rest_.remove_prefix(2);
    const std::string_view before = rest_;
    TakeDigits(rest_, base == 16 ? absl::ascii_isxdigit : absl::ascii_isdigit);
    bool real = false;
    // In `list.0.1` the numbers are indices.
    if (base == 10 && tokens_.back().text != ".") {
      real = TakeFloatPart(rest_, ".");
      real = TakeFloatPart(rest_, "eE") || real;
    }
    const std::string digits =
        absl::StrReplaceAll(TakenSince(before), {{"_", ""}});
    if (double value = 0; real && absl::SimpleAtod(digits, &value))
      return value;
    int64_t value = 0;
    const char* end = digits.data() + digits.size();
    const auto result = std::from_chars(digits.data(), end, value, base);
    if (result.ec != std::errc() || result.ptr != end ||
        (base == 10 && value != 0 && digits[0] == '0')) {
      FailAt(position_, "this is not a valid integer of up to 64 bits");
    }
    return value;
  }

  Value TakeString() {
    const char32_t quote = PopFront(rest_);
    std::string text;
    while (!rest_.empty()) {
      const char32_t c = PopFront(rest_);
      if (c == quote) return text;
      text += c == '\\' && !rest_.empty() ? TakeEscape() : Encode(c);
    }
    FailAt(position_, "this string has no closing quote");
  }

  // What follows a backslash, by the rules of Python's `unicode-escape`.
  std::string TakeEscape() {
    static constexpr std::string_view kLetters = "\\'\"abfnrtv";
    static constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (rest_[0] >= '0' && rest_[0] <= '7') return TakeCode(8, 1, 3);
    const char32_t c = PopFront(rest_);
    if (c == '\n') return "";
    if (c == 'x') return TakeCode(16, 2, 2);
    if (c == 'u') return TakeCode(16, 4, 4);
    if (c == 'U') return TakeCode(16, 8, 8);
    if (c == 'N') FailAt(position_, "escapes by name are not supported");
    // Jinja escapes such a character before it reads the escapes.
    if (c > 0x7F) return PythonEscape(c);
    const size_t found = kLetters.find(static_cast<char>(c));
    if (found == kNotFound) return "\\" + Encode(c);
    return std::string(kMeanings.substr(found, 1));
  }

  std::string TakeCode(int base, int min_digits, int max_digits) {
    const std::string_view digits = rest_.substr(0, max_digits);
    uint32_t code = 0;
    const ptrdiff_t size =
        std::from_chars(digits.begin(), digits.end(), code, base).ptr -
        digits.begin();
    if (size < min_digits || code > 0x10FFFF || !IsValidUtf8(Encode(code))) {
      FailAt(position_, "this string has an escape that is not a character");
    }
    rest_.remove_prefix(size);
    return Encode(code);
  }

  std::string_view rest_;
  // `position_` is that of the start of `counted_`, which trails `rest_`.
  std::string_view counted_;
  Position position_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Lex(std::string_view source) {
  if (!IsValidUtf8(source)) Fail("the template is not UTF-8 text");
  return Lexer(Normalize(source)).Run();
}

bool StartsName(std::string_view text) {
  return !text.empty() && (text[0] == '_' || IsLetter(PopFront(text)));
}

}  // namespace amoeba::jinja
