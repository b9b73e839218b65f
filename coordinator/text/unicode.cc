#include "coordinator/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>

namespace amoeba {
namespace {

// The length of the character at the front of `bytes`; negative if none is.
int64_t Decode(std::string_view bytes, int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(bytes.data()),
                          std::ssize(bytes), &code);
}

size_t ValidPrefix(std::string_view bytes) {
  size_t size = 0;
  while (size < bytes.size()) {
    int32_t code = 0;
    const int64_t length = Decode(bytes.substr(size), code);
    if (length < 0) break;
    size += length;
  }
  return size;
}

// Whether more bytes could make `start` a character. Only the second byte of a
// character has a narrowed range, and that always holds 0x80 or 0xBF.
bool StartsChar(std::string_view start) {
  return std::ranges::any_of(std::string_view("\x80\xBF"), [start](char fill) {
    std::string padded(start);
    padded.resize(4, fill);
    int32_t code = 0;
    return Decode(padded, code) > std::ssize(start);
  });
}

}  // namespace

bool IsValidUtf8(std::string_view bytes) {
  return ValidPrefix(bytes) == bytes.size();
}

std::string DrainUtf8(std::string& bytes, bool at_end) {
  std::string text;
  std::string_view rest = bytes;
  while (true) {
    const size_t valid = ValidPrefix(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty()) break;
    size_t begun = 0;
    while (begun < rest.size() && StartsChar(rest.substr(0, begun + 1))) {
      ++begun;
    }
    if (begun == rest.size() && !at_end) break;
    text += "\uFFFD";
    rest.remove_prefix(std::max<size_t>(begun, 1));
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

void AppendChar(char32_t code, std::string& text) {
  uint8_t bytes[4];
  const int64_t size = utf8proc_encode_char(static_cast<int32_t>(code), bytes);
  text.append(reinterpret_cast<const char*>(bytes), size);
}

bool IsWhitespace(char32_t code) {
  const utf8proc_category_t category =
      utf8proc_category(static_cast<int32_t>(code));
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

std::string_view FirstChar(std::string_view text) {
  size_t size = 1;
  while (size < text.size() && IsContinuationByte(text[size])) ++size;
  return text.substr(0, size);
}

std::string_view LastChar(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && IsContinuationByte(text[start])) --start;
  return text.substr(start);
}

char32_t CodePoint(std::string_view character) {
  int32_t code = 0;
  Decode(character, code);
  return code;
}

std::u32string DecodeUtf8(std::string_view text) {
  std::u32string codes;
  for (const std::string_view character : Chars(text))
    codes += CodePoint(character);
  return codes;
}

std::string_view StripLeadingWhitespace(std::string_view text) {
  while (!text.empty() && IsWhitespace(CodePoint(text))) {
    text.remove_prefix(FirstChar(text).size());
  }
  return text;
}

std::string_view StripTrailingWhitespace(std::string_view text) {
  while (!text.empty() && IsWhitespace(CodePoint(LastChar(text)))) {
    text.remove_suffix(LastChar(text).size());
  }
  return text;
}

}  // namespace amoeba
