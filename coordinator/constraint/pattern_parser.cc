// `Pattern::Parse`.
#include <algorithm>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "coordinator/constraint/pattern.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

using Kind = Pattern::Kind;
using Set = Pattern::Set;

constexpr int kMaxDepth = 64;

// The characters that every dialect counts in, and those that any does.
struct Members {
  Members Negated() const { return {Complement(maybe), Complement(sure)}; }
  void Add(const Members& more) {
    sure.insert(sure.end(), more.sure.begin(), more.sure.end());
    maybe.insert(maybe.end(), more.maybe.begin(), more.maybe.end());
    *this = {Merged(sure), Merged(maybe)};
  }
  bool is_one() const {
    return sure == maybe && sure.size() == 1 && sure[0].first == sure[0].second;
  }

  Set sure;
  Set maybe;
};

Members Exactly(char32_t first, char32_t last) {
  return {{{first, last}}, {{first, last}}};
}

Members Shorthand(char letter) {
  Members members = {{{'0', '9'}}, {{'0', '9'}, {0x660, 0x10FFFF}}};
  if (letter == 'w') {
    const Set letters = {{'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    members.Add({letters, letters});
    members.Add({{}, {{0xAA, 0x10FFFF}}});
  } else if (letter == 's') {
    members = {{{'\t', '\n'}, {'\f', '\r'}, {' ', ' '}},
               {{'\t', '\r'},
                {0x1C, ' '},
                {0x85, 0x85},
                {0xA0, 0xA0},
                {0x1680, 0x1680},
                {0x2000, 0x200A},
                {0x2028, 0x202F},
                {0x205F, 0x205F},
                {0x3000, 0x3000},
                {0xFEFF, 0xFEFF}}};
  }
  return members;
}

absl::Status Lacks(std::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat(what, " is not supported"));
}

class Parser {
 public:
  explicit Parser(std::string_view source)
      : source_(DecodeUtf8(source)), rest_(source_) {}

  absl::StatusOr<Pattern> Whole() {
    ABSL_ASSIGN_OR_RETURN(Pattern pattern, Choice(0));
    if (!rest_.empty())
      return absl::InvalidArgumentError("a ) closes no group");
    return pattern;
  }

 private:
  bool Skip(std::u32string_view word) {
    const bool is_next = rest_.starts_with(word);
    if (is_next) rest_.remove_prefix(word.size());
    return is_next;
  }

  char32_t Take() { return std::exchange(rest_, rest_.substr(1)).front(); }

  absl::StatusOr<Pattern> Choice(int depth) {
    if (depth > kMaxDepth)
      return Lacks(absl::StrCat("nesting past ", kMaxDepth, " groups"));
    Pattern choice = {Kind::kChoice};
    do {
      Pattern& sequence = choice.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        ABSL_ASSIGN_OR_RETURN(Pattern atom, Atom(depth));
        ABSL_ASSIGN_OR_RETURN(sequence.parts.emplace_back(),
                              Repeated(std::move(atom)));
      }
    } while (Skip(U"|"));
    return choice;
  }

  std::optional<int64_t> Count() {
    if (rest_.empty() || rest_[0] < '0' || rest_[0] > '9') return std::nullopt;
    int64_t count = 0;
    while (!rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9')
      count = std::min(10 * count + (Take() - '0'), Pattern::kEndless);
    return count;
  }

  absl::StatusOr<Pattern> Repeated(Pattern atom) {
    Pattern repeat = {.kind = Kind::kRepeat, .most = Pattern::kEndless};
    if (Skip(U"+")) {
      repeat.least = 1;
    } else if (Skip(U"?")) {
      repeat.most = 1;
    } else if (const std::u32string_view before = rest_; Skip(U"{")) {
      const std::optional<int64_t> least = Count();
      const std::optional<int64_t> most =
          Skip(U",") ? Count().value_or(Pattern::kEndless) : least;
      if (!most || !Skip(U"}")) {
        rest_ = before;  // The brace is a literal.
        return atom;
      }
      repeat.least = least.value_or(0);
      repeat.most = *most;
      if (repeat.least > repeat.most)
        return absl::InvalidArgumentError("a repeat's bounds are out of order");
    } else if (!Skip(U"*")) {
      return atom;
    }
    Skip(U"?");
    if (repeat.most == 0) return Pattern();
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  absl::StatusOr<Pattern> Atom(int depth) {
    if (Skip(U"^") || Skip(U"\\A")) return Pattern{Kind::kStart};
    if (Skip(U"$") || Skip(U"\\Z") || Skip(U"\\z")) return Pattern{Kind::kEnd};
    if (Skip(U"(")) return Group(depth);
    if (Skip(U"*") || Skip(U"+") || Skip(U"?"))
      return Lacks("a repeat of nothing, or of a repeat,");
    if (Skip(U"."))
      return Pattern{
          .kind = Kind::kSet,
          .set = Complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}})};
    ABSL_ASSIGN_OR_RETURN(Members members, Skip(U"[") ? Class() : Character());
    return Pattern{.kind = Kind::kSet, .set = std::move(members.sure)};
  }

  absl::StatusOr<Pattern> Group(int depth) {
    if (Skip(U"?=") || Skip(U"?!") || Skip(U"?<=") || Skip(U"?<!"))
      return Lacks("lookaround");
    if (Skip(U"?<") || Skip(U"?P<")) {
      while (!rest_.empty() && Take() != '>') {
      }
    } else if (!Skip(U"?:") && Skip(U"?")) {
      return Lacks("a flag or a special group");
    }
    ABSL_ASSIGN_OR_RETURN(Pattern inner, Choice(depth + 1));
    if (!Skip(U")")) return absl::InvalidArgumentError("a ( is not closed");
    return inner;
  }

  absl::StatusOr<Members> Class() {
    const bool negated = Skip(U"^");
    Members all;
    while (!Skip(U"]")) {
      ABSL_ASSIGN_OR_RETURN(Members first, Character());
      if (first.is_one() && !rest_.starts_with(U"-]") && Skip(U"-")) {
        ABSL_ASSIGN_OR_RETURN(const Members last, Character());
        if (!last.is_one() || last.sure[0] < first.sure[0])
          return absl::InvalidArgumentError("a range is out of order");
        first = Exactly(first.sure[0].first, last.sure[0].first);
      }
      all.Add(first);
    }
    return negated ? all.Negated() : all;
  }

  absl::StatusOr<Members> Character() {
    if (rest_.empty() || rest_ == U"\\")
      return absl::InvalidArgumentError("it ends too soon");
    char32_t c = Take();
    if (c != '\\') return Exactly(c, c);
    c = Take();
    if (c >= 0x80 || !absl::ascii_isalnum(c)) return Exactly(c, c);
    const auto letter = static_cast<char>(c);
    if (const char lower = absl::ascii_tolower(letter);
        lower == 'd' || lower == 'w' || lower == 's') {
      return letter == lower ? Shorthand(lower) : Shorthand(lower).Negated();
    }
    if (const size_t at = std::string_view("tnvfr").find(letter);
        at != std::string_view::npos)
      return Exactly('\t' + at, '\t' + at);
    if (letter != 'x' && letter != 'u')
      return Lacks(absl::StrCat("\\", std::string(1, letter)));
    std::string digits;
    while (std::ssize(digits) < (letter == 'x' ? 2 : 4))
      digits +=
          rest_.empty() || rest_[0] >= 0x80 ? '?' : static_cast<char>(Take());
    uint32_t value = 0;
    if (!absl::SimpleHexAtoi(digits, &value))
      return absl::InvalidArgumentError("an escape lacks its digits");
    return Exactly(value, value);
  }

  const std::u32string source_;
  std::u32string_view rest_;
};

bool Has(const Pattern& pattern, Kind anchor) {
  return pattern.kind == anchor ||
         std::ranges::any_of(pattern.parts, [&](const Pattern& part) {
           return Has(part, anchor);
         });
}

// Takes the anchors off one end, and with `pad` lets any text stand where there
// is none.
void Open(Pattern& pattern, Kind anchor, bool pad) {
  if (pattern.kind == anchor) {
    pattern = {};
  } else if (!Has(pattern, anchor)) {
    if (!pad) return;
    pattern = anchor == Kind::kStart
                  ? Pattern{.parts = {Pattern::AnyText(), pattern}}
                  : Pattern{.parts = {pattern, Pattern::AnyText()}};
  } else if (pattern.kind == Kind::kChoice) {
    for (Pattern& part : pattern.parts) Open(part, anchor, pad);
  } else if (pattern.kind == Kind::kSequence) {
    Open(anchor == Kind::kStart ? pattern.parts.front() : pattern.parts.back(),
         anchor, pad);
  } else if (pattern.most == 1) {
    Open(pattern.parts[0], anchor, pad);
  }
}

}  // namespace

absl::StatusOr<Pattern> Pattern::Parse(std::string_view source, bool search) {
  ABSL_ASSIGN_OR_RETURN(Pattern pattern, Parser(source).Whole());
  // Each branch has its own ends, which padding the other end would hide.
  for (Pattern& branch : pattern.parts) {
    for (const Kind anchor : {Kind::kStart, Kind::kEnd})
      Open(branch, anchor, search);
  }
  if (Has(pattern, Kind::kStart) || Has(pattern, Kind::kEnd))
    return Lacks("an anchor in the middle");
  return pattern;
}

}  // namespace amoeba
