#ifndef AMOEBA_COORDINATOR_TEXT_UNICODE_H_
#define AMOEBA_COORDINATOR_TEXT_UNICODE_H_

#include <cstddef>
#include <string>
#include <string_view>

namespace amoeba {

bool IsValidUtf8(std::string_view bytes);

// Takes the text out of `bytes`, with one U+FFFD for each stray byte or broken
// character. Unless `at_end`, a character that more bytes could finish stays.
std::string DrainUtf8(std::string& bytes, bool at_end);

void AppendChar(char32_t code, std::string& text);

// Unicode's White_Space property.
bool IsWhitespace(char32_t code);

// `text` must not be empty, but need not be valid.
std::string_view FirstChar(std::string_view text);
std::string_view LastChar(std::string_view text);

// The rest take valid UTF-8, and the first needs it not to be empty.

char32_t CodePoint(std::string_view character);
std::u32string DecodeUtf8(std::string_view text);

std::string_view StripLeadingWhitespace(std::string_view text);
std::string_view StripTrailingWhitespace(std::string_view text);

inline bool IsContinuationByte(char byte) { return (byte & 0xC0) == 0x80; }

// For `for (std::string_view character : Chars(text))`.
class Chars {
 public:
  explicit Chars(std::string_view text) : rest_(text) {}

  Chars begin() const { return *this; }
  std::nullptr_t end() const { return nullptr; }
  bool operator==(std::nullptr_t) const { return rest_.empty(); }
  std::string_view operator*() const { return FirstChar(rest_); }
  void operator++() { rest_.remove_prefix(FirstChar(rest_).size()); }

 private:
  std::string_view rest_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_UNICODE_H_
