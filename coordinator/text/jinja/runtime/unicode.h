#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_UNICODE_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_UNICODE_H_

#include <cstdint>
#include <string>
#include <string_view>

// Python's view of text, over UTF-8. Lengths and indices count characters.
namespace amoeba::jinja {

// Removes the first character of `text`, which must have one. A byte that is
// not UTF-8 reads as U+FFFD.
char32_t PopFront(std::string_view& text);
std::string Encode(char32_t character);

int64_t CountCharacters(std::string_view text);
// Characters [begin, end), cut short at the end of the text.
std::string_view Substring(std::string_view text, int64_t begin, int64_t end);

// The byte offset of `wanted`, or `npos`. Unlike the standard library's, these
// searches take linear time on any text.
size_t FindFirst(std::string_view text, std::string_view wanted);
size_t FindLast(std::string_view text, std::string_view wanted);

bool IsSpace(char32_t character);
bool IsLetter(char32_t character);
bool IsDecimal(char32_t character);
bool IsNumeric(char32_t character);
bool IsAlphanumeric(char32_t character);
bool IsLower(char32_t character);
bool IsUpper(char32_t character);
bool IsPrintable(char32_t character);

std::string Lower(std::string_view text);
std::string Upper(std::string_view text);
std::string CaseFold(std::string_view text);
std::string Capitalize(std::string_view text);
// Capitalises each run of cased letters.
std::string Title(std::string_view text);

// The backslash escape that Python writes for `character`.
std::string PythonEscape(char32_t character);

// These strip white space, or else any of `characters`.
std::string_view StripLeft(std::string_view text);
std::string_view StripRight(std::string_view text);
std::string_view StripLeft(std::string_view text, std::string_view characters);
std::string_view StripRight(std::string_view text, std::string_view characters);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_UNICODE_H_
