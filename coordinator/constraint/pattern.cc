#include "coordinator/constraint/pattern.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

using Kind = Pattern::Kind;
using Set = Pattern::Set;

constexpr char32_t kLastCharacter = 0x10FFFF;
constexpr int64_t kEndless = Pattern::kEndless;
// Each further one costs XGrammar a pass over the vocabulary for each text.
constexpr int kDistinguishingCharacters = 2;

struct Lengths {
  int64_t least = 0;
  int64_t most = 0;
};

Lengths LengthsOf(const Pattern& pattern) {
  if (pattern.kind == Kind::kSet) return {1, 1};
  Lengths all = {pattern.kind == Kind::kChoice ? kEndless : 0, 0};
  for (const Pattern& part : pattern.parts) {
    const auto [least, most] = LengthsOf(part);
    if (pattern.kind == Kind::kChoice) {
      all = {std::min(all.least, least), std::max(all.most, most)};
    } else if (pattern.kind == Kind::kRepeat) {
      all = {least * pattern.least, most * pattern.most};
    } else {
      all = {all.least + least, all.most + most};
    }
  }
  return {std::min(all.least, kEndless), std::min(all.most, kEndless)};
}

// Shares out the characters that the parts may have beyond their least, first
// those that they must have.
std::optional<Pattern> FitSequence(Pattern sequence, int64_t least,
                                   int64_t most) {
  std::vector<Lengths> full;
  std::vector<Lengths> chosen;
  for (const Pattern& part : sequence.parts) {
    const int64_t shortest = full.emplace_back(LengthsOf(part)).least;
    chosen.push_back({shortest, shortest});
  }
  const int64_t shortest = LengthsOf(sequence).least;
  int64_t spare = most - shortest;
  for (int64_t owed = least - shortest, before = -1;
       spare > 0 && spare != before;) {
    before = spare;
    for (size_t i = 0; i < full.size() && spare > 0; ++i) {
      const int64_t share =
          std::max<int64_t>(1, (owed > 0 ? owed : spare) / std::ssize(full));
      const int64_t given = std::min(share, full[i].most - chosen[i].most);
      chosen[i].most += given;
      if (owed > 0) chosen[i].least += given;
      owed -= given;
      spare -= given;
    }
  }
  for (size_t i = 0; i < full.size(); ++i) {
    std::optional<Pattern> part = sequence.parts[i].Fit(
        chosen[i].least, most == kEndless ? kEndless : chosen[i].most);
    if (!part) return std::nullopt;
    sequence.parts[i] = *std::move(part);
  }
  return sequence;
}

std::optional<Pattern> FitRepeat(Pattern repeat, int64_t least, int64_t most) {
  const Lengths each = LengthsOf(repeat.parts[0]);
  const int64_t shortest = std::max<int64_t>(each.least, 1);
  // A few rounds, if a single one could take all the room.
  const int64_t rounds =
      std::max(repeat.least, std::min<int64_t>(repeat.most, 4));
  const int64_t longest =
      most == kEndless
          ? kEndless
          : std::clamp(most / rounds, shortest, std::max(shortest, each.most));
  const int64_t needed = (least + repeat.most - 1) / repeat.most;
  std::optional<Pattern> part = repeat.parts[0].Fit(std::max(shortest, needed),
                                                    std::max(longest, needed));
  if (!part) return std::nullopt;
  const Lengths fitted = LengthsOf(*part);
  repeat.parts[0] = *std::move(part);
  repeat.least = std::max(each.least == 0 ? 0 : repeat.least,
                          (least + fitted.least - 1) / fitted.least);
  if (most != kEndless) repeat.most = std::min(repeat.most, most / fitted.most);
  if (repeat.least > repeat.most) return std::nullopt;
  return repeat;
}

Pattern UnlikeAny(const std::vector<std::u32string_view>& texts, int depth) {
  std::map<char32_t, std::vector<std::u32string_view>> rests;
  Pattern choice = {Kind::kChoice};
  Set firsts;
  for (const std::u32string_view text : texts) {
    if (text.empty()) continue;
    rests[text[0]].push_back(text.substr(1));
    firsts.emplace_back(text[0], text[0]);
  }
  if (std::ranges::none_of(texts, &std::u32string_view::empty))
    choice.parts.emplace_back();
  choice.parts.push_back(
      {.parts = {{.kind = Kind::kSet, .set = Complement(Merged(firsts))},
                 Pattern::AnyText()}});
  for (const auto& [first, rest] : rests) {
    if (depth == 1) break;
    choice.parts.push_back(
        {.parts = {{.kind = Kind::kSet, .set = {{first, first}}},
                   UnlikeAny(rest, depth - 1)}});
  }
  return choice;
}

std::string SpellRanges(const Set& set) {
  std::string text;
  for (const auto& [first, last] : set) {
    absl::StrAppendFormat(&text, "\\u{%x}", uint32_t{first});
    if (last != first) absl::StrAppendFormat(&text, "-\\u{%x}", uint32_t{last});
  }
  return text.empty() ? "[^\\u{0}-\\u{10ffff}]" : absl::StrCat("[", text, "]");
}

std::string SpellSet(const Set& whole, bool json) {
  const Set set = Without(whole, {{0xD800, 0xDFFF}});
  if (!json) return SpellRanges(set);
  Set escapes;
  for (const auto& [character, letter] : {std::pair(U'"', U'"'),
                                          {'\\', '\\'},
                                          {'\n', 'n'},
                                          {'\r', 'r'},
                                          {'\t', 't'}}) {
    if (Without({{character, character}}, set).empty())
      escapes.emplace_back(letter, letter);
  }
  const Set plain = Without(set, {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
  if (escapes.empty()) return SpellRanges(plain);
  return absl::StrCat("(", plain.empty() ? "" : SpellRanges(plain) + "|",
                      "\\\\", SpellRanges(escapes), ")");
}

}  // namespace

Set Merged(Set ranges) {
  std::ranges::sort(ranges);
  Set set;
  for (const auto& range : ranges) {
    if (!set.empty() && range.first <= set.back().second + 1) {
      set.back().second = std::max(set.back().second, range.second);
    } else {
      set.push_back(range);
    }
  }
  return set;
}

Set Complement(const Set& set) {
  Set rest;
  char32_t next = 0;
  for (const auto& [first, last] : set) {
    if (first > next) rest.emplace_back(next, first - 1);
    next = last + 1;
  }
  if (next <= kLastCharacter) rest.emplace_back(next, kLastCharacter);
  return rest;
}

Set Without(const Set& set, const Set& gone) {
  Set outside = Complement(set);
  outside.insert(outside.end(), gone.begin(), gone.end());
  return Complement(Merged(std::move(outside)));
}

Pattern Pattern::AnyText() {
  return {.kind = Kind::kRepeat,
          .parts = {{.kind = Kind::kSet, .set = Complement({})}},
          .most = kEndless};
}

Pattern Pattern::Unlike(std::span<const std::string> texts) {
  std::vector<std::u32string> decoded;
  for (const std::string& text : texts) decoded.push_back(DecodeUtf8(text));
  return UnlikeAny({decoded.begin(), decoded.end()}, kDistinguishingCharacters);
}

std::optional<Pattern> Pattern::Fit(int64_t least, int64_t most) const {
  const auto fits = [&](const Pattern& pattern) {
    const Lengths lengths = LengthsOf(pattern);
    return lengths.least >= least && lengths.most <= most;
  };
  if (fits(*this)) return *this;
  if (const Lengths own = LengthsOf(*this);
      own.least > most || own.most < least || least > most)
    return std::nullopt;
  std::optional<Pattern> fitted;
  if (kind == Kind::kSequence) {
    fitted = FitSequence(*this, least, most);
  } else if (kind == Kind::kRepeat) {
    fitted = FitRepeat(*this, least, most);
  } else {
    Pattern choice = {Kind::kChoice};
    for (const Pattern& part : parts) {
      if (std::optional<Pattern> kept = part.Fit(least, most))
        choice.parts.push_back(*std::move(kept));
    }
    if (!choice.parts.empty()) fitted = std::move(choice);
  }
  return fitted && fits(*fitted) ? fitted : std::nullopt;
}

Pattern Pattern::Avoiding(char32_t c) const {
  Pattern rest = *this;
  if (Set fewer = Without(set, {{c, c}}); !fewer.empty())
    rest.set = std::move(fewer);
  for (Pattern& part : rest.parts) part = part.Avoiding(c);
  return rest;
}

std::string Pattern::Spell(bool json) const {
  if (kind == Kind::kSet) return SpellSet(set, json);
  std::string text = "(";
  for (const Pattern& part : parts) {
    if (kind == Kind::kChoice && &part != parts.data()) text += '|';
    text += part.Spell(json);
  }
  text += ')';
  if (kind != Kind::kRepeat) return text;
  return absl::StrCat(text, "{", least, ",",
                      most == kEndless ? "" : absl::StrCat(most), "}");
}

}  // namespace amoeba
