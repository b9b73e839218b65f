#ifndef AMOEBA_COORDINATOR_CONSTRAINT_PATTERN_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_PATTERN_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace amoeba {

// A regular expression, which can be narrowed and then spelled for XGrammar.
//
// Where Python and ECMAScript disagree, as on \w beyond ASCII, it matches only
// what both do.
struct Pattern {
  static constexpr int64_t kEndless = std::numeric_limits<int32_t>::max();

  enum class Kind : uint8_t { kSequence, kChoice, kRepeat, kSet, kStart, kEnd };
  using Set = std::vector<std::pair<char32_t, char32_t>>;  // Sorted ranges.

  // A `search` may match anywhere within a text, unless it has anchors.
  static absl::StatusOr<Pattern> Parse(std::string_view source, bool search);
  static Pattern AnyText();
  // Texts that differ from each of `texts` in their first characters.
  static Pattern Unlike(std::span<const std::string> texts);

  // A part of it whose texts have these lengths, if it finds one.
  std::optional<Pattern> Fit(int64_t least, int64_t most) const;
  // The part that never has the character `c`, unless as a literal.
  Pattern Avoiding(char32_t c) const;
  // With `json`, it matches a text as that stands within a JSON string.
  std::string Spell(bool json) const;

  Kind kind = Kind::kSequence;
  std::vector<Pattern> parts;
  Set set;
  int64_t least = 0;  // Of a repeat.
  int64_t most = 0;
};

// These make and combine sets.
Pattern::Set Merged(Pattern::Set ranges);
Pattern::Set Complement(const Pattern::Set& set);
Pattern::Set Without(const Pattern::Set& set, const Pattern::Set& gone);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_PATTERN_H_
