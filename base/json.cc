#include "base/json.h"

#include <algorithm>
#include <limits>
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

// Python writes these floats as bare words, which JSON lacks. transformers 5
// writes {"__float__": "WORD"} instead.
constexpr std::string_view kFloatTag = "__float__";
struct SpecialFloat {
  std::string_view word;
  double value;
};
constexpr SpecialFloat kSpecialFloats[] = {
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()},
    {"NaN", std::numeric_limits<double>::quiet_NaN()},
};

std::string TagSpecialFloats(std::string_view text) {
  std::string tagged;
  size_t copied = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += text[i] == '\\' ? 1 : 0;
    } else if (i >= copied) {
      for (const auto& [word, value] : kSpecialFloats) {
        if (!text.substr(i).starts_with(word)) continue;
        absl::StrAppend(&tagged, text.substr(copied, i - copied), "{\"",
                        kFloatTag, "\":\"", word, "\"}");
        copied = i + word.size();
      }
    }
  }
  absl::StrAppend(&tagged, text.substr(copied));
  return tagged;
}

void RestoreSpecialFloats(Json& json) {
  if (!json.is_structured()) return;
  for (Json& member : json) RestoreSpecialFloats(member);
  if (json.size() != 1 || !json.contains(kFloatTag)) return;
  const auto* tag = json.front().get_ptr<const std::string*>();
  if (tag == nullptr) return;
  const auto* special = std::ranges::find(
      kSpecialFloats, std::string_view(*tag), &SpecialFloat::word);
  if (special != std::end(kSpecialFloats)) json = special->value;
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
  ABSL_ASSIGN_OR_RETURN(Json json,
                        ParseJson(TagSpecialFloats(text), path.string()));
  RestoreSpecialFloats(json);
  return json;
}

}  // namespace amoeba
