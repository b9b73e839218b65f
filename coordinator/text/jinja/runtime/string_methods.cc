#include "coordinator/text/jinja/runtime/string_methods.h"

#include <algorithm>
#include <string>

#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/formatting.h"
#include "coordinator/text/jinja/runtime/operators.h"
#include "coordinator/text/jinja/runtime/printing.h"
#include "coordinator/text/jinja/runtime/unicode.h"

namespace amoeba::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

enum class Side : uint8_t { kLeft, kRight, kBoth };

// The methods of markup return markup, and escape the text that they insert.
MarkedText Inserted(const Value& self, const Value& value) {
  return self.IsMarkup() ? Escape(value).marked() : value.marked();
}

template <std::string (*Convert)(std::string_view)>
Value ChangeCase(const Value& self) {
  return WithCase(self, Convert);
}

template <bool (*Predicate)(char32_t)>
bool All(const Value& self) {
  for (std::string_view rest = self.text(); !rest.empty();) {
    if (!Predicate(PopFront(rest))) return false;
  }
  return self.Truthy();
}

template <bool (*Wanted)(char32_t), bool (*Other)(char32_t)>
bool HasOnlyCase(const Value& self) {
  bool found = false;
  for (std::string_view rest = self.text(); !rest.empty();) {
    const char32_t character = PopFront(rest);
    if (Other(character)) return false;
    found = found || Wanted(character);
  }
  return found;
}

bool IsAscii(const Value& self) {
  return Length(self) == std::ssize(self.text());
}

template <Side kSide>
Value Strip(const Value& self, const Arguments& arguments) {
  const auto [set] = arguments.Bind({{"chars", Value::None()}});
  std::string_view text = self.text();
  if (kSide != Side::kRight) {
    text = set.IsNone() ? StripLeft(text) : StripLeft(text, set.text());
  }
  if (kSide != Side::kLeft) {
    text = set.IsNone() ? StripRight(text) : StripRight(text, set.text());
  }
  return self.Part(text);
}

// The arguments of the methods that look for something in a part of a string.
struct Search {
  Search(const Value& self, const Arguments& arguments) {
    const auto [sub, start, end] = arguments.Bind(
        {{"sub"}, {"start", Value::None()}, {"end", Value::None()}});
    wanted = sub;
    window = self.text();
    if (start.IsNone() && end.IsNone()) return;
    const int64_t length = Length(self);
    const auto resolve = [&](int64_t index) {
      return index < 0 ? std::max<int64_t>(index + length, 0) : index;
    };
    offset = start.IsNone() ? 0 : resolve(start.integer());
    const int64_t stop =
        end.IsNone() ? length : std::min(length, resolve(end.integer()));
    valid = offset <= stop;
    window = Substring(window, offset, stop);
  }

  Value wanted;
  std::string_view window;
  int64_t offset = 0;  // Characters before the window.
  bool valid = true;   // If not, not even the empty string is found.
};

template <Side kSide>
size_t Locate(std::string_view text, std::string_view wanted) {
  return kSide == Side::kLeft ? FindFirst(text, wanted)
                              : FindLast(text, wanted);
}

template <Side kSide>
Value HasAffix(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const bool several = search.wanted.kind() == Kind::kTuple;
  for (const Value& affix :
       several ? search.wanted.items() : Values{search.wanted}) {
    if (kSide == Side::kLeft ? search.window.starts_with(affix.text())
                             : search.window.ends_with(affix.text())) {
      return search.valid;
    }
  }
  return false;
}

template <Side kSide>
Value Find(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const size_t at = Locate<kSide>(search.window, search.wanted.text());
  if (at == kNotFound || !search.valid) return -1;
  return search.offset + CountCharacters(search.window.substr(0, at));
}

template <Side kSide>
Value Index(const Value& self, const Arguments& arguments) {
  Value index = Find<kSide>(self, arguments);
  if (index.integer() < 0) Fail("substring not found");
  return index;
}

Value Count(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const std::string& wanted = search.wanted.text();
  if (!search.valid) return 0;
  if (wanted.empty()) return CountCharacters(search.window) + 1;
  int64_t count = 0;
  for (std::string_view rest = search.window;; ++count) {
    const size_t at = FindFirst(rest, wanted);
    if (at == kNotFound) break;
    rest.remove_prefix(at + wanted.size());
  }
  return count;
}

std::string_view Separator(const Value& value) {
  if (value.text().empty()) Fail("empty separator");
  return value.text();
}

// The offset of the white space that is nearest to one side.
template <Side kSide>
size_t LocateSpace(std::string_view text) {
  for (size_t i = 0; i < text.size(); ++i) {
    const size_t at = kSide == Side::kLeft ? i : text.size() - 1 - i;
    std::string_view rest = text.substr(at);
    if (IsSpace(PopFront(rest))) return at;
  }
  return kNotFound;
}

template <Side kSide>
Value Split(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] =
      arguments.Bind({{"sep", Value::None()}, {"maxsplit", -1}});
  const bool on_space = separator.IsNone();
  const std::string_view mark = on_space ? "" : Separator(separator);
  Values parts;
  std::string_view rest = self.text();
  while (true) {
    if (on_space) {
      rest = kSide == Side::kLeft ? StripLeft(rest) : StripRight(rest);
    }
    const size_t at =
        on_space ? LocateSpace<kSide>(rest) : Locate<kSide>(rest, mark);
    if (std::ssize(parts) == limit.integer() || at == kNotFound) break;
    const std::string_view before = rest.substr(0, at);
    const std::string_view after =
        on_space ? StripLeft(rest.substr(at)) : rest.substr(at + mark.size());
    Append(parts, self.Part(kSide == Side::kLeft ? before : after));
    rest = kSide == Side::kLeft ? after : before;
  }
  if (!on_space || !rest.empty()) parts.push_back(self.Part(rest));
  if (kSide == Side::kRight) std::ranges::reverse(parts);
  return parts;
}

Value SplitLines(const Value& self, const Arguments& arguments) {
  static constexpr std::u32string_view kBreaks =
      U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  const auto [keep_ends] = arguments.Bind({{"keepends", false}});
  Values lines;
  std::string_view rest = self.text();
  while (!rest.empty()) {
    const std::string_view line = rest;
    size_t size = 0;
    while (!rest.empty() && kBreaks.find(PopFront(rest)) == kNotFound) {
      size = line.size() - rest.size();
    }
    if (line.substr(size).starts_with("\r\n")) rest.remove_prefix(1);
    if (keep_ends.Truthy()) size = line.size() - rest.size();
    Append(lines, self.Part(line.substr(0, size)));
  }
  return lines;
}

template <Side kSide>
Value Partition(const Value& self, const Value& separator) {
  const std::string_view text = self.text();
  size_t at = Locate<kSide>(text, Separator(separator));
  const size_t size = at == kNotFound ? 0 : separator.text().size();
  if (at == kNotFound) at = kSide == Side::kLeft ? text.size() : 0;
  return Value::Tuple({self.Part(text.substr(0, at)),
                       self.Part(text.substr(at, size)),
                       self.Part(text.substr(at + size))});
}

Value Replace(const Value& self, const Arguments& arguments) {
  const auto [old_value, new_value, limit] =
      arguments.Bind({{"old"}, {"new"}, {"count", -1}});
  const std::string& old_text = old_value.text();
  const MarkedText new_text = Inserted(self, new_value);
  MarkedText out;
  std::string_view rest = self.text();
  for (int64_t done = 0; done != limit.integer(); ++done) {
    // The empty string matches before every character and at the end.
    size_t at = FindFirst(rest, old_text);
    if (old_text.empty() && done > 0) {
      at = rest.empty() ? kNotFound : Substring(rest, 0, 1).size();
    }
    if (at == kNotFound) break;
    out.Append(self.marked(), rest.substr(0, at));
    Append(out, new_text);
    rest.remove_prefix(at + old_text.size());
  }
  out.Append(self.marked(), rest);
  return {std::move(out), self.kind()};
}

Value Join(const Value& self, const Value& items) {
  MarkedText out;
  std::string_view separator;
  for (const Value& item : Iterate(items)) {
    out.Append(self.marked(), std::exchange(separator, self.text()));
    Append(out, Inserted(self, item));
  }
  return {std::move(out), self.kind()};
}

Value RemovePrefix(const Value& self, const Value& prefix) {
  std::string_view text = self.text();
  if (text.starts_with(prefix.text())) text.remove_prefix(prefix.text().size());
  return self.Part(text);
}

Value RemoveSuffix(const Value& self, const Value& suffix) {
  std::string_view text = self.text();
  if (text.ends_with(suffix.text())) text.remove_suffix(suffix.text().size());
  return self.Part(text);
}

int64_t Shortfall(const Value& self, const Value& width) {
  const int64_t length = Length(self);
  return std::max(width.integer(), length) - length;
}

// `kSide` is where the text goes.
template <Side kSide>
Value Justify(const Value& self, const Arguments& arguments) {
  const auto [width, fill] = arguments.Bind({{"width"}, {"fillchar", " "}});
  if (Length(fill) != 1) Fail("the fill must be exactly one character");
  const int64_t room = Shortfall(self, width);
  int64_t left = kSide == Side::kLeft ? 0 : room;
  if (kSide == Side::kBoth) left = room / 2 + (room & width.integer() & 1);
  MarkedText out(Repeat(fill.text(), left));
  out.Append(self.marked());
  out.Append(Repeat(fill.text(), room - left));
  return {std::move(out), self.kind()};
}

Value ZeroFill(const Value& self, const Value& width) {
  std::string text = self.text();
  const bool has_sign = text.starts_with('+') || text.starts_with('-');
  text.insert(has_sign ? 1 : 0, Repeat("0", Shortfall(self, width)));
  return {std::move(text), self.kind()};
}

constexpr NamedBuiltin kMethods[] = {
    {"capitalize", NoArguments<ChangeCase<Capitalize>>},
    {"casefold", NoArguments<ChangeCase<CaseFold>>},
    {"center", Justify<Side::kBoth>},
    {"count", Count},
    {"endswith", HasAffix<Side::kRight>},
    {"find", Find<Side::kLeft>},
    {"format", BraceFormat},
    {"index", Index<Side::kLeft>},
    {"isalnum", NoArguments<All<IsAlphanumeric>>},
    {"isalpha", NoArguments<All<IsLetter>>},
    {"isascii", NoArguments<IsAscii>},
    {"isdecimal", NoArguments<All<IsDecimal>>},
    {"isdigit", NoArguments<All<IsDecimal>>},
    {"islower", NoArguments<HasOnlyCase<IsLower, IsUpper>>},
    {"isnumeric", NoArguments<All<IsNumeric>>},
    {"isspace", NoArguments<All<IsSpace>>},
    {"isupper", NoArguments<HasOnlyCase<IsUpper, IsLower>>},
    {"join", OneArgument<Join>},
    {"ljust", Justify<Side::kLeft>},
    {"lower", NoArguments<ChangeCase<Lower>>},
    {"lstrip", Strip<Side::kLeft>},
    {"partition", OneArgument<Partition<Side::kLeft>>},
    {"removeprefix", OneArgument<RemovePrefix>},
    {"removesuffix", OneArgument<RemoveSuffix>},
    {"replace", Replace},
    {"rfind", Find<Side::kRight>},
    {"rindex", Index<Side::kRight>},
    {"rjust", Justify<Side::kRight>},
    {"rpartition", OneArgument<Partition<Side::kRight>>},
    {"rsplit", Split<Side::kRight>},
    {"rstrip", Strip<Side::kRight>},
    {"split", Split<Side::kLeft>},
    {"splitlines", SplitLines},
    {"startswith", HasAffix<Side::kLeft>},
    {"strip", Strip<Side::kBoth>},
    {"title", NoArguments<ChangeCase<Title>>},
    {"upper", NoArguments<ChangeCase<Upper>>},
    {"zfill", OneArgument<ZeroFill>},
};

}  // namespace

Builtin FindStringMethod(std::string_view name) {
  return FindBuiltin(kMethods, name);
}

Value CallStringMethod(std::string_view name, const Value& self,
                       Values arguments) {
  return FindStringMethod(name)(self, {.positional = std::move(arguments)});
}

}  // namespace amoeba::jinja
