#include "coordinator/text/jinja/runtime/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/strings/str_cat.h"
#include "coordinator/text/unicode.h"

namespace amoeba::jinja {
namespace {

const utf8proc_property_t& Properties(char32_t character) {
  return *utf8proc_get_property(static_cast<int32_t>(character));
}

bool InCategories(char32_t character, int first, int last) {
  const int category = Properties(character).category;
  return category >= first && category <= last;
}

bool IsCased(char32_t character) {
  return InCategories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

std::vector<int32_t> Fold(char32_t character) {
  std::vector<int32_t> letters(4);
  letters.resize(utf8proc_decompose_char(static_cast<int32_t>(character),
                                         letters.data(), std::ssize(letters),
                                         UTF8PROC_CASEFOLD, nullptr));
  return letters;
}

// utf8proc maps one character to one. The letters that grow in upper case, such
// as ß and the ligatures, are those that grow when their case is folded.
std::string Raise(char32_t character, bool title) {
  const auto raise = title ? utf8proc_totitle : utf8proc_toupper;
  if (character < 0x80 || !IsLower(character)) {
    return Encode(raise(static_cast<int32_t>(character)));
  }
  std::string out;
  for (const int32_t letter : Fold(character)) {
    out += Encode(title && !out.empty() ? letter : raise(letter));
  }
  return out;
}

// `title_case(first, after_cased)` says which characters are not lowered.
template <typename Predicate>
std::string LowerExcept(std::string_view text, Predicate title_case) {
  std::string out;
  bool after_cased = false;
  while (!text.empty()) {
    const char32_t character = PopFront(text);
    std::string_view rest = text;
    if (title_case(out.empty(), after_cased)) {
      out += Raise(character, /*title=*/true);
    } else if (character == U'İ') {
      out += "i\u0307";
    } else if (character == U'Σ' && after_cased &&
               (rest.empty() || !IsCased(PopFront(rest)))) {
      out += "ς";
    } else {
      out += Encode(utf8proc_tolower(static_cast<int32_t>(character)));
    }
    after_cased = IsCased(character);
  }
  return out;
}

template <typename Predicate>
std::string_view StripLeftIf(std::string_view text, const Predicate& strip) {
  for (std::string_view rest = text; !rest.empty() && strip(PopFront(rest));) {
    text = rest;
  }
  return text;
}

template <typename Predicate>
std::string_view StripRightIf(std::string_view text, const Predicate& strip) {
  while (!text.empty()) {
    std::string_view last = LastChar(text);
    const size_t size = last.size();
    if (!strip(PopFront(last))) break;
    text.remove_suffix(size);
  }
  return text;
}

auto IsOneOf(std::string_view characters) {
  std::u32string set;
  while (!characters.empty()) set += PopFront(characters);
  std::ranges::sort(set);
  return [set](char32_t c) { return std::ranges::binary_search(set, c); };
}

}  // namespace

char32_t PopFront(std::string_view& text) {
  utf8proc_int32_t character = 0;
  const utf8proc_ssize_t size =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                       std::ssize(text), &character);
  text.remove_prefix(size > 0 ? size : 1);
  return size > 0 ? character : U'\uFFFD';
}

std::string Encode(char32_t character) {
  std::string text;
  AppendChar(character, text);
  return text;
}

int64_t CountCharacters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, IsContinuationByte);
}

std::string_view Substring(std::string_view text, int64_t begin, int64_t end) {
  const auto skip = [](std::string_view rest, int64_t count) {
    for (; count > 0 && !rest.empty(); --count) PopFront(rest);
    return rest;
  };
  text = skip(text, begin);
  return text.substr(0, text.size() - skip(text, end - begin).size());
}

size_t FindFirst(std::string_view text, std::string_view wanted) {
  if (wanted.empty()) return 0;
  const void* found =
      memmem(text.data(), text.size(), wanted.data(), wanted.size());
  return found == nullptr ? text.npos
                          : static_cast<const char*>(found) - text.data();
}

size_t FindLast(std::string_view text, std::string_view wanted) {
  const std::string reversed(wanted.rbegin(), wanted.rend());
  // The tail doubles, so that a match near the end costs little.
  for (ptrdiff_t size = std::ssize(wanted) + 1;; size *= 2) {
    const std::string tail(text.rbegin(),
                           text.rbegin() + std::min(size, std::ssize(text)));
    const size_t at = FindFirst(tail, reversed);
    if (at != text.npos) return text.size() - at - wanted.size();
    if (tail.size() == text.size()) return text.npos;
  }
}

bool IsSpace(char32_t character) {
  const utf8proc_property_t& properties = Properties(character);
  return properties.category == UTF8PROC_CATEGORY_ZS ||
         properties.bidi_class == UTF8PROC_BIDI_CLASS_WS ||
         properties.bidi_class == UTF8PROC_BIDI_CLASS_B ||
         properties.bidi_class == UTF8PROC_BIDI_CLASS_S;
}

bool IsLetter(char32_t character) {
  return InCategories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool IsDecimal(char32_t character) {
  return Properties(character).category == UTF8PROC_CATEGORY_ND;
}

bool IsNumeric(char32_t character) {
  return InCategories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool IsAlphanumeric(char32_t character) {
  return IsLetter(character) || IsNumeric(character);
}

bool IsLower(char32_t character) {
  return Properties(character).category == UTF8PROC_CATEGORY_LL;
}

bool IsUpper(char32_t character) {
  return Properties(character).category == UTF8PROC_CATEGORY_LU;
}

bool IsPrintable(char32_t character) {
  return character == ' ' ||
         InCategories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

std::string Lower(std::string_view text) {
  return LowerExcept(text, [](bool, bool) { return false; });
}

std::string Upper(std::string_view text) {
  std::string out;
  while (!text.empty()) out += Raise(PopFront(text), /*title=*/false);
  return out;
}

std::string CaseFold(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    for (const int32_t letter : Fold(PopFront(text))) out += Encode(letter);
  }
  return out;
}

std::string Capitalize(std::string_view text) {
  return LowerExcept(text, [](bool first, bool) { return first; });
}

std::string Title(std::string_view text) {
  return LowerExcept(text, [](bool, bool after_cased) { return !after_cased; });
}

std::string PythonEscape(char32_t character) {
  const uint32_t code = character;
  if (code <= 0xFF) {
    return absl::StrCat("\\x", absl::Hex(code, absl::kZeroPad2));
  }
  if (code <= 0xFFFF) {
    return absl::StrCat("\\u", absl::Hex(code, absl::kZeroPad4));
  }
  return absl::StrCat("\\U", absl::Hex(code, absl::kZeroPad8));
}

std::string_view StripLeft(std::string_view text) {
  return StripLeftIf(text, IsSpace);
}

std::string_view StripRight(std::string_view text) {
  return StripRightIf(text, IsSpace);
}

std::string_view StripLeft(std::string_view text, std::string_view characters) {
  return StripLeftIf(text, IsOneOf(characters));
}

std::string_view StripRight(std::string_view text,
                            std::string_view characters) {
  return StripRightIf(text, IsOneOf(characters));
}

}  // namespace amoeba::jinja
