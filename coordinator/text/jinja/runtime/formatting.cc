#include "coordinator/text/jinja/runtime/formatting.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "coordinator/text/jinja/runtime/access.h"
#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/operators.h"
#include "coordinator/text/jinja/runtime/printing.h"
#include "coordinator/text/jinja/runtime/unicode.h"

namespace amoeba::jinja {
namespace {

// How to write one value. Both syntaxes are read into this.
struct Spec {
  std::string fill = " ";
  char align = 0;  // One of <, >, ^ and =, or the type's default.
  char sign = 0;
  bool alternate = false;
  int width = 0;
  char grouping = 0;
  std::optional<int> precision;
  char type = 0;
};

bool IsOneOf(char c, std::string_view set) { return set.find(c) != set.npos; }

// Takes the next character if it is in `set`, and otherwise returns zero.
char TakeOneOf(std::string_view& text, std::string_view set) {
  if (text.empty() || !IsOneOf(text[0], set)) return 0;
  return static_cast<char>(PopFront(text));
}

std::string_view TakeUntil(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(taken.size());
  return taken;
}

int TakeNumber(std::string_view& text) {
  int number = 0;
  while (const char digit = TakeOneOf(text, "0123456789")) {
    number = number * 10 + (digit - '0');
    CheckTextSize(number);
  }
  return number;
}

std::string Pad(std::string_view prefix, std::string_view body,
                const Spec& spec, char default_align) {
  const int64_t room = spec.width - std::ssize(prefix) - CountCharacters(body);
  const char align = spec.align != 0 ? spec.align : default_align;
  if (align == '=') return absl::StrCat(prefix, Repeat(spec.fill, room), body);
  int64_t left = align == '<' ? 0 : room;
  if (align == '^') left = room / 2;
  return absl::StrCat(Repeat(spec.fill, left), prefix, body,
                      Repeat(spec.fill, room - left));
}

MarkedText FormatText(const Value& value, const Spec& spec) {
  std::string_view text = value.text();
  if (spec.precision.has_value()) text = Substring(text, 0, *spec.precision);
  if (spec.width == 0) return value.marked().Part(text);
  return MarkedText(Pad("", text, spec, '<'));
}

std::string IntegerDigits(int64_t value, char type) {
  int base = 10;
  if (type == 'b') base = 2;
  if (type == 'o') base = 8;
  if (type == 'x') base = 16;
  const uint64_t size = value < 0 ? -static_cast<uint64_t>(value) : value;
  std::array<char, 64> buffer = {};
  return {buffer.data(),
          std::to_chars(buffer.begin(), buffer.end(), size, base).ptr};
}

std::string FloatDigits(double size, char type, std::optional<int> precision) {
  const int digits = precision.value_or(6);
  if (type == 'f') return absl::StrFormat("%.*f", digits, size);
  if (type == 'e') return absl::StrFormat("%.*e", digits, size);
  if (type == '%') return absl::StrFormat("%.*f%%", digits, size * 100);
  if (type == 0 && !precision.has_value()) return Str(size);
  std::string text = absl::StrFormat("%.*g", digits, size);
  if (type == 0 && std::ranges::all_of(text, absl::ascii_isdigit)) text += ".0";
  return text;
}

MarkedText FormatNumber(const Value& value, const Spec& spec) {
  const char type = absl::ascii_tolower(spec.type);
  std::string prefix;
  if (std::signbit(value.real()) && !std::isnan(value.real())) {
    prefix = "-";
  } else if (IsOneOf(spec.sign, "+ ")) {
    prefix = spec.sign;
  }
  std::string body;
  if (IsOneOf(spec.type, "bdoxX") || (type == 0 && value.IsInteger())) {
    body = IntegerDigits(value.integer(), type);
    body = Repeat("0", spec.precision.value_or(0) - std::ssize(body)) + body;
    if (spec.alternate && IsOneOf(type, "box")) prefix += {'0', spec.type};
  } else if (type == 0 || IsOneOf(type, "efg%")) {
    body = FloatDigits(std::abs(value.real()), type, spec.precision);
  } else {
    Fail("unknown format code '", std::string(1, spec.type), "' for a number");
  }
  if (spec.grouping != 0) {
    size_t at = std::min(body.find_first_not_of("0123456789"), body.size());
    while (at > 3) body.insert(at -= 3, 1, spec.grouping);
  }
  if (type != spec.type) absl::AsciiStrToUpper(&body);
  // As in `ToString`. A fill could be any character of a client's.
  if (spec.width == 0) return MarkedText::Trusted(prefix + body);
  return MarkedText(Pad(prefix, body, spec, '>'));
}

// Reads what follows a percent sign and its key.
Spec TakePercentSpec(std::string_view& text) {
  Spec spec = {.align = '>'};
  bool zero = false;
  while (const char flag = TakeOneOf(text, "-+ #0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
    if (flag == '#') spec.alternate = true;
    if (flag == '0') zero = true;
  }
  spec.width = TakeNumber(text);
  if (absl::ConsumePrefix(&text, ".")) spec.precision = TakeNumber(text);
  spec.type = TakeOneOf(text, "srdiuoxXeEfFgG");
  if (spec.type == 0) Fail("a % format is incomplete or unsupported");
  if (IsOneOf(spec.type, "iu")) spec.type = 'd';
  if (zero && spec.align == '>' && !IsOneOf(spec.type, "sr")) {
    spec.fill = "0";
    spec.align = '=';
  }
  return spec;
}

// Reads what follows the colon of a field in braces.
Spec ParseBraceSpec(std::string_view text, const Value& value) {
  const bool number = value.IsNumber();
  const std::string_view whole = text;
  Spec spec;
  const std::string_view fill = Substring(text, 0, 1);
  const bool has_fill =
      text.size() > fill.size() && IsOneOf(text[fill.size()], "<>^=");
  if (has_fill) spec.fill = Encode(PopFront(text));
  spec.align = TakeOneOf(text, "<>^=");
  spec.sign = TakeOneOf(text, "+- ");
  spec.alternate = absl::ConsumePrefix(&text, "#");
  if (!has_fill && absl::ConsumePrefix(&text, "0")) {
    spec.fill = "0";
    if (spec.align == 0 && number) spec.align = '=';
  }
  spec.width = TakeNumber(text);
  spec.grouping = TakeOneOf(text, ",_");
  if (absl::ConsumePrefix(&text, ".")) spec.precision = TakeNumber(text);
  spec.type = TakeOneOf(text, number ? "bdoxXeEfFgG%" : "s");
  const bool integer_type =
      IsOneOf(spec.type, "bdoxX") || (spec.type == 0 && value.IsInteger());
  if (!text.empty() || (integer_type && spec.precision.has_value())) {
    Fail("the format '", whole, "' does not suit its value");
  }
  return spec;
}

Value KeyOrIndex(std::string_view name) {
  if (name.empty() || !std::ranges::all_of(name, absl::ascii_isdigit)) {
    return name;
  }
  return TakeNumber(name);
}

// The fields of one call of `str.format`.
class Fields {
 public:
  Fields(const Value& pattern, const Arguments& arguments)
      : pattern_(pattern), arguments_(arguments) {}

  // `rest` is a view into the pattern. Fields nest once, in a format such as
  // `{:{width}}`.
  MarkedText Expand(std::string_view rest, int level = 0) {
    if (level > 2) Fail("format fields nest too deeply");
    MarkedText out;
    while (!rest.empty()) {
      out.Append(pattern_.marked(), TakeUntil(rest, "{}"));
      if (absl::ConsumePrefix(&rest, "{{")) {
        out.Append("{");
      } else if (absl::ConsumePrefix(&rest, "}}")) {
        out.Append("}");
      } else if (!rest.empty()) {
        Append(out, Format(TakeField(rest), level));
      }
    }
    return out;
  }

 private:
  static std::string_view TakeField(std::string_view& rest) {
    int open = 0;
    for (size_t i = 0; i < rest.size() && rest[0] == '{'; ++i) {
      if (rest[i] == '{') ++open;
      if (rest[i] == '}' && --open == 0) {
        const std::string_view field = rest.substr(1, i - 1);
        rest.remove_prefix(i + 1);
        return field;
      }
    }
    Fail("a format string has an unmatched brace");
  }

  Value TakeValue(std::string_view& field) {
    const std::string_view name = TakeUntil(field, ".[!:");
    const Value key = name.empty() ? Value(next_++) : KeyOrIndex(name);
    const Value* found = arguments_.keywords.Find(key);
    if (key.IsInteger() && key.integer() < std::ssize(arguments_.positional)) {
      found = &arguments_.positional[key.integer()];
    }
    if (found == nullptr) Fail("format has no argument ", Repr(key));
    Value value = *found;
    while (const char access = TakeOneOf(field, ".[")) {
      if (access == '.') {
        value = GetAttribute(value, TakeUntil(field, ".[!:"));
      } else {
        value = GetItem(value, KeyOrIndex(TakeUntil(field, "]")));
        absl::ConsumePrefix(&field, "]");
      }
    }
    return value;
  }

  MarkedText Format(std::string_view field, int level) {
    Value value = TakeValue(field);
    if (absl::ConsumePrefix(&field, "!r")) {
      value = Repr(value);
    } else if (absl::ConsumePrefix(&field, "!s")) {
      value = ToPlainString(value);
    }
    if (!field.empty() && !absl::ConsumePrefix(&field, ":")) {
      Fail("unexpected '", field, "' in a format field");
    }
    MarkedText text;
    if (field.empty()) {
      text = ToString(value).marked();
    } else {
      const Spec spec = ParseBraceSpec(Expand(field, level + 1).text(), value);
      text = value.IsNumber() ? FormatNumber(value, spec)
                              : FormatText(value, spec);
    }
    return pattern_.IsMarkup() && !value.IsMarkup() ? Escape(text).marked()
                                                    : text;
  }

  const Value& pattern_;
  const Arguments& arguments_;
  int next_ = 0;
};

}  // namespace

Value PercentFormat(const Value& pattern, const Value& operand) {
  const bool tuple = operand.kind() == Kind::kTuple;
  const Values values = tuple ? operand.items() : Values{operand};
  size_t used = 0;
  MarkedText out;
  std::string_view rest = pattern.text();
  while (true) {
    out.Append(pattern.marked(), TakeUntil(rest, "%"));
    if (!absl::ConsumePrefix(&rest, "%")) break;
    if (absl::ConsumePrefix(&rest, "%")) {
      out.Append("%");
      continue;
    }
    const Value* value = nullptr;
    if (absl::ConsumePrefix(&rest, "(")) {
      value = operand.dict().Find(TakeUntil(rest, ")"));
      absl::ConsumePrefix(&rest, ")");
    } else if (used < values.size()) {
      value = &values[used++];
    }
    if (value == nullptr) Fail("a % format lacks an argument");
    const Spec spec = TakePercentSpec(rest);
    if (IsOneOf(spec.type, "sr")) {
      const Value text = spec.type == 'r' ? Repr(*value) : ToString(*value);
      Append(out, FormatText(pattern.IsMarkup() ? Escape(text) : text, spec));
    } else if (spec.type == 'd' && !value->IsInteger()) {
      Append(out, FormatNumber(Truncate(value->real()), spec));
    } else {
      Append(out, FormatNumber(*value, spec));
    }
  }
  // Python excuses whatever could have been subscripted with a key.
  const bool mapping = operand.IsDict() || operand.IsUndefined() ||
                       operand.kind() == Kind::kList;
  if (used < values.size() && !mapping) Fail("a % format has spare arguments");
  return {std::move(out), pattern.kind()};
}

Value BraceFormat(const Value& pattern, const Arguments& arguments) {
  return {Fields(pattern, arguments).Expand(pattern.text()), pattern.kind()};
}

}  // namespace amoeba::jinja
