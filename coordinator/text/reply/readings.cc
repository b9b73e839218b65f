#include "coordinator/text/reply/readings.h"

#include <cmath>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace amoeba {
namespace {

// What JSON would not take for a number or a flag, such as 007, +.5 or TRUE.
std::string Respell(std::string_view text) {
  if (int64_t whole = 0; absl::SimpleAtoi(text, &whole)) {
    return absl::StrCat(whole);
  }
  if (double real = 0; absl::SimpleAtod(text, &real) && std::isfinite(real)) {
    return Json(real).dump();
  }
  for (const char* word : {"true", "false", "null"}) {
    if (absl::EqualsIgnoreCase(text, word)) return word;
  }
  return FromPython(text);
}

}  // namespace

std::string FromPython(std::string_view text) {
  std::string json;
  char quote = 0;
  while (!text.empty()) {
    if (quote != 0 && absl::ConsumePrefix(&text, "\\'")) {
      json += '\'';
    } else if (quote != 0 && text.size() > 1 && text.front() == '\\') {
      json += text.substr(0, 2);
      text.remove_prefix(2);
    } else if (quote == 0 && absl::ConsumePrefix(&text, "True")) {
      json += "true";
    } else if (quote == 0 && absl::ConsumePrefix(&text, "False")) {
      json += "false";
    } else if (quote == 0 && absl::ConsumePrefix(&text, "None")) {
      json += "null";
    } else {
      const char c = text.front();
      text.remove_prefix(1);
      if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
        quote = quote == 0 ? c : '\0';
        json += '"';
      } else {
        if (c == '"' || (quote != 0 && c == '\n')) json += '\\';
        json += quote != 0 && c == '\n' ? 'n' : c;
      }
    }
  }
  return json;
}

std::vector<Reading> ReadingsOf(const RawArgument& argument) {
  std::vector<Reading> readings;
  const auto add = [&](std::string json) {
    absl::StatusOr<Json> value = ParseJson(json, "");
    if (value.ok()) readings.push_back({std::move(json), *std::move(value)});
  };
  const std::string bare(absl::StripAsciiWhitespace(argument.text));
  const bool is_string = argument.is_string.value_or(bare.starts_with('"'));
  const bool is_python = bare == "True" || bare == "False" || bare == "None";
  if (is_string) add(Quote(argument.text));
  add(is_python ? FromPython(bare) : bare);
  if (!is_string) add(Quote(argument.text));
  add(Respell(bare));
  if (bare.size() > 2 && bare.starts_with('"') && bare.ends_with('"')) {
    add(bare.substr(1, bare.size() - 2));
  }
  return readings;
}

std::string Quote(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace amoeba
