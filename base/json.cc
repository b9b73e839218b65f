#include "base/json.h"

#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/file.h"

namespace amoeba {
namespace {

// Checked before parsing: the library's own hook for this makes parsing
// quadratic in the length of a list of objects.
bool NestsTooDeeply(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

template <typename T>
absl::StatusOr<T> Parse(std::string_view text, std::string_view name) {
  if (NestsTooDeeply(text)) {
    return absl::InvalidArgumentError(absl::StrCat(
        name, " nests deeper than the limit of ", kMaxJsonDepth, " levels"));
  }
  try {
    return T::parse(text);
  } catch (const typename T::exception& error) {
    // Drops the library's "[json.exception.parse_error.101] ", and its echo of
    // the input, which can be long and need not be UTF-8.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(']') + 2);
    cause = cause.substr(0, cause.find("; last read:"));
    return absl::InvalidArgumentError(
        absl::StrCat(name, " is not valid JSON: ", cause));
  }
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text, std::string_view name) {
  return Parse<Json>(text, name);
}

absl::StatusOr<OrderedJson> ParseOrderedJson(std::string_view text,
                                             std::string_view name) {
  return Parse<OrderedJson>(text, name);
}

absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text,
                        ReadFile(path, kMaxJsonFileBytes));
  return ParseJson(text, path.string());
}

}  // namespace amoeba
