#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "coordinator/text/jinja/runtime/access.h"
#include "coordinator/text/jinja/runtime/builtins.h"
#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/formatting.h"
#include "coordinator/text/jinja/runtime/operators.h"
#include "coordinator/text/jinja/runtime/printing.h"
#include "coordinator/text/jinja/runtime/string_methods.h"
#include "coordinator/text/jinja/runtime/unicode.h"

namespace amoeba::jinja {
namespace {

Value Default(const Value& self, const Arguments& arguments) {
  const auto [fallback, boolean] =
      arguments.Bind({{"default_value", ""}, {"boolean", false}});
  const bool missing = boolean.Truthy() ? !self.Truthy() : self.IsUndefined();
  return missing ? fallback : self;
}

Value Attr(const Value& self, const Value& name) {
  return GetAttributeOnly(self, name.text());
}

Value Safe(const Value& self) {
  return {ToString(self).marked(), Kind::kMarkup};
}

Value ForceEscape(const Value& self) { return Escape(ToPlainString(self)); }

template <std::string (*Convert)(std::string_view)>
Value Recase(const Value& self) {
  return WithCase(ToString(self), Convert);
}

// Unlike the method, the filter starts words only after spaces, hyphens and
// opening brackets.
std::string TitleWords(std::string_view text) {
  static constexpr std::u32string_view kOpeners = U"-({[<";
  std::string out;
  std::string word;
  for (std::string_view rest = text; !rest.empty();) {
    const char32_t c = PopFront(rest);
    word += Encode(c);
    if (rest.empty() || IsSpace(c) || kOpeners.find(c) != kOpeners.npos) {
      const std::string_view first = Substring(word, 0, 1);
      out += Upper(first) + Lower(word.substr(first.size()));
      word.clear();
    }
  }
  return out;
}

Value TitleFilter(const Value& self) {
  return WithCase(ToPlainString(self), TitleWords);
}

Value Trim(const Value& self, const Arguments& arguments) {
  return FindStringMethod("strip")(ToString(self), arguments);
}

Value Center(const Value& self, const Arguments& arguments) {
  const auto [width] = arguments.Bind({{"width", 80}});
  return CallStringMethod("center", ToString(self), {width});
}

Value Replace(const Value& self, const Arguments& arguments) {
  const auto [old_text, new_text, count] =
      arguments.Bind({{"old"}, {"new"}, {"count", Value::None()}});
  return CallStringMethod(
      "replace", ToPlainString(self),
      {Str(old_text), ToPlainString(new_text), count.IsNone() ? -1 : count});
}

Value Format(const Value& self, const Arguments& arguments) {
  if (arguments.keywords.entries().empty()) {
    return PercentFormat(ToString(self), Value::Tuple(arguments.positional));
  }
  if (!arguments.positional.empty()) {
    Fail("format takes positional or keyword arguments, but not both");
  }
  return PercentFormat(ToString(self), arguments.keywords);
}

Value Indent(const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] =
      arguments.Bind({{"width", 4}, {"first", false}, {"blank", false}});
  const std::string indent =
      width.IsString() ? width.text() : Repeat(" ", width.integer());
  const Value lines = CallStringMethod("splitlines", Add(self.marked(), "\n"));
  MarkedText out(first.Truthy() ? indent : "");
  for (const Value& line : lines.items()) {
    if (&line != lines.items().data()) {
      out.Append("\n");
      if (line.Truthy() || blank.Truthy()) out.Append(indent);
    }
    Append(out, line.marked());
  }
  return {std::move(out), self.kind()};
}

Value Shorten(const Value& self, const Arguments& arguments) {
  const auto [length, kill_words, end, leeway] =
      arguments.Bind({{"length", 255},
                      {"killwords", false},
                      {"end", "..."},
                      {"leeway", Value::None()}});
  const Value kept = Subtract(length, Length(end));
  if (Less(kept, 0)) Fail("truncate's length is shorter than its ending");
  if (AtMost(Length(self), Add(length, leeway.IsNone() ? 5 : leeway))) {
    return self;
  }
  std::string_view text = Substring(self.text(), 0, kept.integer());
  if (!kill_words.Truthy()) text = text.substr(0, text.rfind(' '));
  return Add(self.Part(text), end);
}

Value WordCount(const Value& self) {
  const std::string text = Str(self);
  int64_t count = 0;
  bool in_word = false;
  for (std::string_view rest = text; !rest.empty();) {
    const char32_t c = PopFront(rest);
    const bool was_in_word =
        std::exchange(in_word, IsAlphanumeric(c) || c == '_');
    if (in_word && !was_in_word) ++count;
  }
  return count;
}

std::string PercentEncode(const Value& value, bool in_query) {
  const std::string_view kept = in_query ? "_.-~" : "_.-~/";
  std::string out;
  for (const char c : Str(value)) {
    if (absl::ascii_isalnum(c) || kept.find(c) != kept.npos) {
      out += c;
    } else if (c == ' ' && in_query) {
      out += '+';
    } else {
      absl::StrAppendFormat(&out, "%%%02X", static_cast<uint8_t>(c));
    }
  }
  return out;
}

Value UrlEncode(const Value& self) {
  if (self.IsString() || !IsIterable(self)) return PercentEncode(self, false);
  std::string out;
  for (const Value& item : self.IsDict() ? ItemsOf(self) : Iterate(self)) {
    const Values pair = Unpack(item, 2);
    Append(out,
           absl::StrCat(out.empty() ? "" : "&", PercentEncode(pair[0], true),
                        "=", PercentEncode(pair[1], true)));
  }
  return out;
}

// Without the white space and the underscores that Python allows in a number.
std::string BareNumber(std::string_view text) {
  text = StripRight(StripLeft(text));
  std::string bare;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool separator = text[i] == '_' && i > 0 && i + 1 < text.size() &&
                           absl::ascii_isxdigit(text[i - 1]) &&
                           absl::ascii_isxdigit(text[i + 1]);
    if (!separator) bare += absl::ascii_tolower(text[i]);
  }
  return bare;
}

std::optional<double> ToReal(const Value& value) {
  value.CheckDefined();
  if (value.IsNumber()) return value.real();
  if (!value.IsString()) return std::nullopt;
  const std::string text = BareNumber(value.text());
  double real = 0;
  // Abseil also reads hexadecimal, which Python does not.
  if (text.find('x') != text.npos || !absl::SimpleAtod(text, &real)) {
    return std::nullopt;
  }
  return real;
}

std::optional<int64_t> ParseInteger(std::string text, int64_t base) {
  if (base < 2 || base > 36) return std::nullopt;
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  if ((base == 16 && text.starts_with("0x")) ||
      (base == 8 && text.starts_with("0o")) ||
      (base == 2 && text.starts_with("0b"))) {
    text.erase(0, 2);
  }
  int64_t value = 0;
  const char* end = text.data() + text.size();
  const auto result =
      std::from_chars(text.data(), end, value, static_cast<int>(base));
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return value;
}

Value Int(const Value& self, const Arguments& arguments) {
  const auto [fallback, base] = arguments.Bind({{"default", 0}, {"base", 10}});
  if (self.IsInteger()) return self.integer();
  if (self.IsString()) {
    const auto value = ParseInteger(BareNumber(self.text()), base.integer());
    if (value.has_value()) return *value;
  }
  const std::optional<double> real = ToReal(self);
  return real.has_value() && std::isfinite(*real) ? Truncate(*real) : fallback;
}

Value Float(const Value& self, const Arguments& arguments) {
  const auto [fallback] = arguments.Bind({{"default", 0.0}});
  const std::optional<double> real = ToReal(self);
  return real.has_value() ? *real : fallback;
}

Value Abs(const Value& self) {
  return std::signbit(self.real()) ? Negate(self) : Plus(self);
}

Value Round(const Value& self, const Arguments& arguments) {
  const auto [precision, method] =
      arguments.Bind({{"precision", 0}, {"method", "common"}});
  const int64_t digits = precision.integer();
  const double scale = std::pow(10.0, std::abs(precision.real()));
  const auto at_scale = [&](double (*round)(double)) {
    return digits >= 0 ? round(self.real() * scale) / scale
                       : round(self.real() / scale) * scale;
  };
  // Adding zero drops the sign of a zero, as Python's integer results do.
  if (method.text() == "ceil") return at_scale(std::ceil) + 0.0;
  if (method.text() == "floor") return at_scale(std::floor) + 0.0;
  if (method.text() != "common") Fail("method must be common, ceil or floor");
  if (self.IsInteger()) {
    return digits >= 0 ? self.integer() : Truncate(at_scale(std::nearbyint));
  }
  if (digits < 0) return at_scale(std::nearbyint);
  // Printing rounds the exact binary value, as Python does; scaling would not.
  constexpr int64_t kAllDigits = 1074;
  return Float(
      absl::StrFormat("%.*f", std::min(digits, kAllDigits), self.real()), {});
}

constexpr NamedBuiltin kFilters[] = {
    {"abs", NoArguments<Abs>},
    {"attr", OneArgument<Attr>},
    {"capitalize", NoArguments<Recase<Capitalize>>},
    {"center", Center},
    {"d", Default},
    {"default", Default},
    {"e", NoArguments<Escape>},
    {"escape", NoArguments<Escape>},
    {"float", Float},
    {"forceescape", NoArguments<ForceEscape>},
    {"format", Format},
    {"indent", Indent},
    {"int", Int},
    {"lower", NoArguments<Recase<Lower>>},
    {"replace", Replace},
    {"round", Round},
    {"safe", NoArguments<Safe>},
    {"string", NoArguments<ToString>},
    {"title", NoArguments<TitleFilter>},
    {"tojson", ToJson},
    {"trim", Trim},
    {"truncate", Shorten},
    {"upper", NoArguments<Recase<Upper>>},
    {"urlencode", NoArguments<UrlEncode>},
    {"wordcount", NoArguments<WordCount>},
};

}  // namespace

Builtin FindFilter(std::string_view name) {
  const Builtin filter = FindBuiltin(kFilters, name);
  return filter != nullptr ? filter : FindSequenceFilter(name);
}

}  // namespace amoeba::jinja
