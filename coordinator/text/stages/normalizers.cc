#include "coordinator/text/stages/normalizers.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

int CombiningClass(int32_t code) {
  return utf8proc_get_property(code)->combining_class;
}

// Not utf8proc_map, which orders a run of combining marks in quadratic time.
std::string Normalize(std::string_view text, utf8proc_option_t options) {
  std::vector<int32_t> codes;
  for (const std::string_view character : Chars(text)) {
    int32_t parts[18];  // The longest decomposition, that of U+FDFA.
    const int64_t count =
        utf8proc_decompose_char(static_cast<int32_t>(CodePoint(character)),
                                parts, std::ssize(parts), options, nullptr);
    codes.insert(codes.end(), parts, parts + count);
  }
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if(run, codes.end(), CombiningClass);
    const auto end = std::find_if_not(run, codes.end(), CombiningClass);
    std::ranges::stable_sort(run, end, {}, CombiningClass);
    run = end;
  }
  codes.resize(
      utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  std::string result;
  for (const int32_t code : codes) AppendChar(code, result);
  return result;
}

}  // namespace

Normalizer UnicodeNormalizer(UnicodeForm form) {
  const bool compose = form == UnicodeForm::kNfc || form == UnicodeForm::kNfkc;
  const bool compat = form == UnicodeForm::kNfkc || form == UnicodeForm::kNfkd;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (compose ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) |
      (compat ? UTF8PROC_COMPAT : 0));
  return [options](std::string_view text) {
    return std::ranges::all_of(text, absl::ascii_isascii)
               ? std::string(text)
               : Normalize(text, options);
  };
}

Normalizer LowercaseNormalizer() {
  return [](std::string_view text) {
    std::string result;
    for (const std::string_view character : Chars(text)) {
      const auto code = static_cast<int32_t>(CodePoint(character));
      AppendChar(utf8proc_tolower(code), result);
      // The one letter whose lower case is two characters.
      if (character == "\u0130") result += "\u0307";
    }
    return result;
  };
}

Normalizer PrependNormalizer(std::string prefix) {
  return [prefix = std::move(prefix)](std::string_view text) {
    return absl::StrCat(prefix, text);
  };
}

Normalizer ReplaceNormalizer(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](
             std::string_view text) -> absl::StatusOr<std::string> {
    std::string result;
    ABSL_RETURN_IF_ERROR(
        pattern.Partition(text, [&](std::string_view span, bool is_match) {
          result += is_match ? replacement : span;
          return absl::OkStatus();
        }));
    return result;
  };
}

Normalizer StripNormalizer(bool left, bool right) {
  return [left, right](std::string_view text) {
    if (left) text = StripLeadingWhitespace(text);
    if (right) text = StripTrailingWhitespace(text);
    return std::string(text);
  };
}

}  // namespace amoeba
