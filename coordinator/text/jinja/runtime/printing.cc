#include "coordinator/text/jinja/runtime/printing.h"

#include <array>
#include <charconv>
#include <cmath>

#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/operators.h"
#include "coordinator/text/jinja/runtime/unicode.h"

namespace amoeba::jinja {
namespace {

std::string FloatRepr(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value < 0 ? "-inf" : "inf";
  const double size = std::abs(value);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> buffer = {};
  std::string text(buffer.data(),
                   std::to_chars(buffer.begin(), buffer.end(), value,
                                 fixed ? std::chars_format::fixed
                                       : std::chars_format::scientific)
                       .ptr);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

// `text` as it stands between quotes. `escape` spells the characters that
// Python and JSON treat differently, or returns nothing to keep them.
template <typename Escaper>
std::string Quotable(std::string_view text, char quote, Escaper escape) {
  std::string out;
  while (!text.empty()) {
    const char32_t c = PopFront(text);
    if (c == static_cast<char32_t>(quote) || c == '\\') {
      out += {'\\', static_cast<char>(c)};
    } else if (c == '\n') {
      out += "\\n";
    } else if (c == '\r') {
      out += "\\r";
    } else if (c == '\t') {
      out += "\\t";
    } else if (c >= ' ' && c <= '~') {
      out += static_cast<char>(c);
    } else {
      const std::string escaped = escape(c);
      out += escaped.empty() ? Encode(c) : escaped;
    }
    CheckTextSize(out.size());
  }
  return out;
}

void WriteStringRepr(std::string_view text, std::string& out) {
  const bool use_double =
      text.find('\'') != text.npos && text.find('"') == text.npos;
  const char quote = use_double ? '"' : '\'';
  out += quote;
  Append(out, Quotable(text, quote, [](char32_t c) {
           return IsPrintable(c) ? "" : PythonEscape(c);
         }));
  out += quote;
}

void WriteRepr(const Value& value, std::string& out) {
  std::string_view separator;
  if (value.IsString()) {
    if (value.IsMarkup()) out += "Markup(";
    WriteStringRepr(value.text(), out);
    if (value.IsMarkup()) out += ')';
  } else if (value.HasItems()) {
    const bool tuple = value.kind() == Kind::kTuple;
    if (value.IsView()) absl::StrAppend(&out, value.TypeName(), "(");
    out += tuple ? '(' : '[';
    for (const Value& item : value.items()) {
      Append(out, std::exchange(separator, ", "));
      WriteRepr(item, out);
    }
    if (tuple && value.items().size() == 1) out += ',';
    out += tuple ? ')' : ']';
    if (value.IsView()) out += ')';
  } else if (value.IsDict()) {
    out += '{';
    for (const auto& [key, item] : value.dict().entries()) {
      Append(out, std::exchange(separator, ", "));
      WriteRepr(key, out);
      out += ": ";
      WriteRepr(item, out);
    }
    out += '}';
  } else {
    out += value.IsUndefined() ? "Undefined" : Str(value);
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const Arguments& arguments) {
    const auto [ensure_ascii, indent, separators, sort_keys] =
        arguments.Bind({{"ensure_ascii", false},
                        {"indent", Value::None()},
                        {"separators", Value::None()},
                        {"sort_keys", false}});
    ensure_ascii_ = ensure_ascii.Truthy();
    sort_keys_ = sort_keys.Truthy();
    if (!indent.IsNone()) {
      indent_ =
          indent.IsString() ? indent.text() : Repeat(" ", indent.integer());
      item_separator_ = ",";
    }
    if (!separators.IsNone()) {
      const Values pair = Unpack(separators, 2);
      item_separator_ = pair[0].text();
      key_separator_ = pair[1].text();
    }
  }

  void Write(const Value& value, int level) {
    if (value.IsString()) {
      WriteString(value.marked());
    } else if (value.IsListOrTuple()) {
      WriteAll('[', value.items(), ']', level,
               [&](const Value& item) { Write(item, level + 1); });
    } else if (value.IsDict()) {
      Values keys = Iterate(value);
      if (sort_keys_) keys = SortedBy(keys, keys, /*reverse=*/false);
      WriteAll('{', keys, '}', level, [&](const Value& key) {
        WriteString(key.IsString() ? key.marked() : MarkedText(Scalar(key)));
        Put(key_separator_);
        Write(*value.dict().Find(key), level + 1);
      });
    } else {
      Put(Scalar(value));
    }
  }

  MarkedText Take() { return std::move(out_); }

 private:
  static std::string Scalar(const Value& value) {
    if (value.IsNone()) return "null";
    if (value.kind() == Kind::kBool) return value.Truthy() ? "true" : "false";
    value.CheckDefined();
    if (!value.IsNumber()) {
      Fail("an object of type '", value.TypeName(), "' has no JSON form");
    }
    if (std::isnan(value.real())) return "NaN";
    if (std::isinf(value.real())) {
      return value.real() < 0 ? "-Infinity" : "Infinity";
    }
    return Str(value);
  }

  void Put(std::string_view text) {
    CheckTextSize(out_.text().size() + text.size());
    out_.Append(text);
  }

  void WriteString(const MarkedText& text) {
    const auto unit = [](uint32_t code) {
      return absl::StrCat("\\u", absl::Hex(code, absl::kZeroPad4));
    };
    const auto escape = [&](char32_t c) -> std::string {
      if (c == '\b') return "\\b";
      if (c == '\f') return "\\f";
      if (c >= ' ' && !ensure_ascii_) return "";
      if (c <= 0xFFFF) return unit(c);
      return unit(0xD800 + ((c - 0x10000) >> 10)) + unit(0xDC00 + (c & 0x3FF));
    };
    Put("\"");
    Append(out_, text.MapRuns([&](std::string_view run) {
      return Quotable(run, '"', escape);
    }));
    Put("\"");
  }

  template <typename WriteItem>
  void WriteAll(char open, const Values& items, char close, int level,
                WriteItem write) {
    Put({&open, 1});
    for (const Value& item : items) {
      if (&item != items.data()) Put(item_separator_);
      BreakLine(level + 1);
      write(item);
    }
    if (!items.empty()) BreakLine(level);
    Put({&close, 1});
  }

  void BreakLine(int level) {
    if (indent_.has_value()) Put("\n" + Repeat(*indent_, level));
  }

  bool ensure_ascii_;
  bool sort_keys_;
  std::optional<std::string> indent_;
  std::string item_separator_ = ", ";
  std::string key_separator_ = ": ";
  MarkedText out_;
};

}  // namespace

std::string Str(const Value& value) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return "";
    case Kind::kNone:
      return "None";
    case Kind::kBool:
      return value.Truthy() ? "True" : "False";
    case Kind::kInt:
      return absl::StrCat(value.integer());
    case Kind::kFloat:
      return FloatRepr(value.real());
    case Kind::kString:
    case Kind::kMarkup:
      return value.text();
    case Kind::kObject:
      return absl::StrCat("<", value.TypeName(), ">");
    default:
      return Repr(value);
  }
}

std::string Repr(const Value& value) {
  std::string out;
  WriteRepr(value, out);
  return out;
}

Value ToString(const Value& value) {
  // A template may number its tokens, as in <extra_id_0>.
  if (value.IsInteger()) return MarkedText::Trusted(Str(value));
  return value.IsString() ? value : Str(value);
}

Value ToPlainString(const Value& value) {
  return value.IsMarkup() ? Value(value.marked()) : ToString(value);
}

Value WithCase(const Value& text, std::string (*convert)(std::string_view)) {
  MarkedText whole(convert(text.text()));
  if (text.marked().trusted().empty()) return {std::move(whole), text.kind()};
  // A letter's case can depend on the letters of another run.
  MarkedText runs = text.marked().MapRuns(convert);
  return {std::move(runs.text() == whole.text() ? runs : whole), text.kind()};
}

Value Escape(const Value& value) {
  if (value.IsMarkup()) return value;
  static constexpr std::string_view kSpecial = "&<>'\"";
  static constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;",
                                                   "&#39;", "&#34;"};
  const auto escape = [](std::string_view run) {
    std::string out;
    for (const char& c : run) {
      const size_t found = kSpecial.find(c);
      Append(out, found == kSpecial.npos ? std::string_view(&c, 1)
                                         : kEntities[found]);
    }
    return out;
  };
  return {ToString(value).marked().MapRuns(escape), Kind::kMarkup};
}

Value ToJson(const Value& value, const Arguments& arguments) {
  JsonWriter writer(arguments);
  writer.Write(value, 0);
  return writer.Take();
}

}  // namespace amoeba::jinja
