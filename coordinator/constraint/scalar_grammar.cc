#include "coordinator/constraint/scalar_grammar.h"

#include <json_schema_converter.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace amoeba {
namespace {

// Up to here a double tells whole numbers apart.
constexpr double kLargestWhole = 0x1p53;
constexpr int kMostMultiples = 2048;

// Digits are bounded, so that every parser takes them and no model is stuck.
constexpr std::string_view kInteger = "0|-?[1-9][0-9]{0,17}";
constexpr std::string_view kNumber =
    R"(-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,18})?([eE][+-]?[0-9]{1,2})?)";
// Surrogates come in pairs.
constexpr std::string_view kJsonString =
    R"re("([^"\\\u{0}-\u{1f}\u{d800}-\u{dfff}]|\\["\\/bfnrt]|\\u([0-9a-ce-fA-CE-F][0-9a-fA-F]|[dD][0-7]|)re"
    R"re([dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F])[0-9a-fA-F]{2})*")re";

// Any other format is only a remark, as in the standard.
std::optional<std::string> FormatRegex(const OrderedJson& format) {
  std::string date =
      R"(([12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)"
      R"(([12]\d(0[48]|[2468][048]|[13579][26])|2000)-02-29))";
  std::string time =
      R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  std::string host =
      R"([a-zA-Z0-9]+(-[a-zA-Z0-9]+)*(\.[a-zA-Z0-9]+(-[a-zA-Z0-9]+)*)*)";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string group = "[0-9a-fA-F]{1,4}";
  const std::string clock = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  const std::string part = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})*)";
  if (format == "date") return date;
  if (format == "time") return time;
  if (format == "date-time") return date + "T" + time;
  if (format == "duration")
    return R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + clock + ")?|" +
           clock + R"(|\d+W))";
  if (format == "hostname") return host;
  if (format == "email")
    return R"([\w+-]+(\.[\w+-]+)*@)" + host + R"(\.[a-zA-Z]{2,12})";
  if (format == "ipv4") return "(" + byte + R"(\.){3})" + byte;
  if (format == "ipv6")
    return absl::StrCat("(", group, ":){7}", group, "|(", group, "(:", group,
                        "){0,3})?::(", group, "(:", group, "){0,2})?");
  if (format == "uuid")
    return "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
  if (format == "uri")
    return absl::StrCat("[a-z][a-z0-9+.-]*:(//", host, R"((:\d{1,4})?([/?])",
                        part, R"()?|\w)", part, ")(#", part, ")?");
  return std::nullopt;
}

// The schemas of `shape` with each distinct value of `keyword`.
std::vector<const OrderedJson*> Having(const Shape& shape,
                                       const char* keyword) {
  std::vector<const OrderedJson*> found;
  for (const OrderedJson* schema : shape.schemas) {
    const auto agrees = [&](const OrderedJson* other) {
      return other->at(keyword) == schema->at(keyword);
    };
    if (schema->contains(keyword) && std::ranges::none_of(found, agrees))
      found.push_back(schema);
  }
  return found;
}

std::optional<std::string> FormatOf(const Shape& shape) {
  const std::vector<const OrderedJson*> schemas = Having(shape, "format");
  return schemas.empty() ? std::nullopt : FormatRegex(schemas[0]->at("format"));
}

double Clamped(double bound) {
  return std::clamp(bound, -kLargestWhole, kLargestWhole);
}

std::optional<std::string> Multiples(const Shape& shape, double least,
                                     double most, ShapeFinder& finder) {
  const OrderedJson& schema = *Having(shape, "multipleOf").back();
  const auto step = schema["multipleOf"].get<double>();
  if (step != std::floor(step)) {
    finder.Refuse(schema, "multipleOf", "it is no whole number");
  } else if ((most - least) / step > kMostMultiples) {
    finder.Refuse(schema, "multipleOf",
                  absl::StrCat("it needs a minimum and a maximum at most ",
                               kMostMultiples, " steps apart"));
  }
  std::vector<std::string> values;
  for (int i = 0; finder.fault().ok() && i <= kMostMultiples; ++i) {
    const double value = (std::ceil(least / step) + i) * step;
    if (value <= most && finder.Admits(shape, value))
      values.push_back(absl::StrCat(static_cast<int64_t>(value)));
  }
  if (values.empty()) return std::nullopt;
  return RegexOf(absl::StrJoin(values, "|"));
}

}  // namespace

std::optional<std::string> NumberGrammar(const Shape& shape,
                                         ShapeFinder& finder, RuleBook& rules) {
  const Shape::Range& range = shape.range;
  const bool is_whole = shape.type == Shape::Type::kInteger;
  if (range.least >= kLargestWhole || range.most <= -kLargestWhole)
    return std::nullopt;
  const double least = range.least_excluded ? std::floor(range.least) + 1
                                            : std::ceil(range.least);
  const double most =
      range.most_excluded ? std::ceil(range.most) - 1 : std::floor(range.most);
  const std::vector<const OrderedJson*> steps = Having(shape, "multipleOf");
  if (!steps.empty() && (steps.size() > 1 || steps[0]->at("multipleOf") != 1)) {
    const std::optional<std::string> multiples =
        Multiples(shape, least, most, finder);
    return multiples ? std::optional(rules.Add(*multiples)) : std::nullopt;
  }
  if (std::isinf(range.least) && std::isinf(range.most))
    return rules.Add(RegexOf(is_whole ? kInteger : kNumber));
  if (is_whole && least > most) return std::nullopt;
  const auto whole = [](double bound) {
    return static_cast<int64_t>(Clamped(bound));
  };
  const std::string regex =
      is_whole ? xgrammar::GenerateRangeRegex(whole(least), whole(most))
               : xgrammar::GenerateFloatRangeRegex(
                     Clamped(range.least), Clamped(range.most),
                     range.least_excluded, range.most_excluded);
  const absl::StatusOr<Pattern> pattern =
      Pattern::Parse(regex, /*search=*/false);
  if (!pattern.ok()) return std::nullopt;
  return rules.Add(RegexOf(pattern->Spell(/*json=*/false)));
}

std::optional<Pattern> StringPattern(const Shape& shape, ShapeFinder& finder) {
  const std::vector<const OrderedJson*> patterns = Having(shape, "pattern");
  const std::optional<std::string> format = FormatOf(shape);
  Pattern pattern = Pattern::AnyText();
  if (!patterns.empty()) {
    const absl::StatusOr<Pattern> parsed = Pattern::Parse(
        patterns[0]->at("pattern").get<std::string>(), /*search=*/true);
    if (!parsed.ok())
      finder.Refuse(*patterns[0], "pattern", parsed.status().message());
    if (patterns.size() > 1)
      finder.Refuse(*patterns[1], "pattern", "another pattern applies too");
    if (!finder.fault().ok()) return std::nullopt;
    pattern = *parsed;
  } else if (format) {
    pattern = *Pattern::Parse(*format, /*search=*/false);
  }
  std::vector<std::string> excluded;
  for (const OrderedJson* text : shape.excluded) excluded.push_back(*text);
  if (!excluded.empty() && patterns.empty() && !format) {
    pattern = Pattern::Unlike(excluded);
  } else if (const std::string regex =
                 "^" + pattern.Spell(/*json=*/false) + "$";
             std::ranges::any_of(excluded, [&](const std::string& text) {
               return Matches(absl::StrReplaceAll(regex, {{"\\u{", "\\x{"}}),
                              text) != false;
             })) {
    return std::nullopt;
  }
  std::optional<Pattern> fitted =
      pattern.Fit(shape.range.least_size(), shape.range.most_size());
  if (!fitted && !patterns.empty())
    finder.Refuse(*patterns[0], "pattern",
                  "it does not go with minLength and maxLength");
  return fitted;
}

std::optional<std::string> StringGrammar(const Shape& shape,
                                         const Notation& notation,
                                         ShapeFinder& finder, RuleBook& rules) {
  const auto spell = [&](Pattern pattern) {
    for (const std::string_view tag : notation.tags)
      pattern = pattern.Avoiding(tag[0]);
    return RegexOf(pattern.Spell(notation.is_json()));
  };
  const auto quoted = [&](const std::string& text) {
    return rules.Add(
        absl::StrCat(notation.quote, " ", text, " ", notation.quote));
  };
  if (!Having(shape, "pattern").empty() || FormatOf(shape) ||
      !shape.excluded.empty()) {
    const std::optional<Pattern> pattern = StringPattern(shape, finder);
    return pattern ? std::optional(quoted(spell(*pattern))) : std::nullopt;
  }
  const int64_t least = shape.range.least_size();
  const int64_t most = shape.range.most_size();
  if (least > most) return std::nullopt;
  if (notation.is_json() && least == 0 && most == Pattern::kEndless)
    return rules.Add(RegexOf(kJsonString));
  const std::string text =
      notation.is_json()
          ? spell(*Pattern::AnyText().Fit(least, Pattern::kEndless))
          : absl::StrCat(
                least > 0 ? spell(*Pattern::AnyText().Fit(least, least)) : "",
                " ", rules.TextWithout(notation.tags));
  // A budget costs nothing, where a bounded repeat takes a pass over the
  // vocabulary for each count.
  return quoted(rules.Add(text, most == Pattern::kEndless
                                    ? ""
                                    : absl::StrCat("[max_chars=", most, "]")));
}

}  // namespace amoeba
