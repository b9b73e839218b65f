#include "coordinator/text/stages/precompiled.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

// A double-array trie in the layout of darts-clone, whose values are offsets of
// NUL-terminated replacements.
class CharsMap {
 public:
  static absl::StatusOr<CharsMap> Parse(std::string_view bytes) {
    if (bytes.size() > kMaxBytes) {
      return absl::InvalidArgumentError("precompiled_charsmap is over 4 MiB");
    }
    uint32_t trie_bytes = 0;
    if (bytes.size() >= sizeof trie_bytes) {
      std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
      bytes.remove_prefix(sizeof trie_bytes);
    }
    if (trie_bytes >= 4 && trie_bytes <= bytes.size()) {
      CharsMap map(bytes.substr(0, trie_bytes), bytes.substr(trie_bytes));
      if (IsValidUtf8(map.replacements_) && map.IsSound()) return map;
    }
    return absl::InvalidArgumentError("precompiled_charsmap is damaged");
  }

  std::string operator()(std::string_view text) const {
    std::string result;
    size_t start = 0;
    size_t end = 0;
    int32_t previous = 0;
    int32_t state = 0;
    for (const std::string_view character : Chars(text)) {
      const auto code = static_cast<int32_t>(CodePoint(character));
      if (end > 0 && utf8proc_grapheme_break_stateful(previous, code, &state)) {
        AppendGrapheme(text.substr(start, end - start), result);
        start = end;
      }
      previous = code;
      end += character.size();
    }
    AppendGrapheme(text.substr(start), result);
    return result;
  }

 private:
  CharsMap(std::string_view trie, std::string_view replacements)
      : units_(trie.size() / 4), replacements_(replacements) {
    std::memcpy(units_.data(), trie.data(), units_.size() * 4);
  }

  // Whether every walk ends, stays in the trie and finds real replacements.
  bool IsSound() const {
    const auto fits = [&](uint32_t node) {
      return (node | 0xFF) < units_.size();
    };
    if (!fits(Offset(units_[0]))) return false;
    // The most values on a way to each node at this depth, or -1 with no way.
    std::vector<int8_t> values(units_.size(), -1);
    values[Offset(units_[0])] = 0;
    for (int depth = 0; depth <= kMaxKeyBytes; ++depth) {
      std::vector<int8_t> deeper(units_.size(), -1);
      for (uint32_t i = 0; i < units_.size(); ++i) {
        const uint32_t unit = units_[i];
        const uint32_t from = i ^ (unit & 0xFF);
        if ((unit & kIsValue) != 0 || !fits(from) || values[from] < 0) continue;
        const uint32_t to = i ^ Offset(unit);
        const bool has_value = (unit & kHasValue) != 0;
        if (!fits(to) || values[from] + has_value > kMaxMatches ||
            (has_value && !IsReplacement(units_[to] & ~kIsValue))) {
          return false;
        }
        deeper[to] = std::max<int8_t>(deeper[to], values[from] + has_value);
      }
      if (std::ranges::max(deeper) < 0) return true;
      values = std::move(deeper);
    }
    return false;
  }

  bool IsReplacement(uint32_t at) const {
    return at < replacements_.size() && !IsContinuationByte(replacements_[at]);
  }

  // A short grapheme is replaced whole, even if only its start matched.
  void AppendGrapheme(std::string_view grapheme, std::string& result) const {
    if (const auto whole =
            grapheme.size() < 6 ? Find(grapheme) : std::nullopt) {
      result += *whole;
      return;
    }
    for (const std::string_view character : Chars(grapheme)) {
      result += Find(character).value_or(character);
    }
  }

  // The replacement for the shortest prefix of `key` that has one.
  std::optional<std::string_view> Find(std::string_view key) const {
    uint32_t node = Offset(units_[0]);
    for (const char c : key) {
      const auto byte = static_cast<uint8_t>(c);
      node ^= byte;
      const uint32_t unit = units_[node];
      if (byte == 0 || (unit & (kIsValue | 0xFF)) != byte) break;
      node ^= Offset(unit);
      if ((unit & kHasValue) == 0) continue;
      return replacements_.c_str() + (units_[node] & ~kIsValue);
    }
    return std::nullopt;
  }

  static constexpr size_t kMaxBytes = 4 << 20;
  static constexpr int kMaxKeyBytes = 256;
  // The room that sentencepiece has for keys that start at one place.
  static constexpr int kMaxMatches = 32;

  static constexpr uint32_t kIsValue = 1U << 31;
  static constexpr uint32_t kHasValue = 1U << 8;
  static constexpr uint32_t kHasWideOffset = 1U << 9;

  static uint32_t Offset(uint32_t unit) {
    return (unit >> 10) << ((unit & kHasWideOffset) != 0 ? 8 : 0);
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

absl::StatusOr<Normalizer> PrecompiledNormalizer(std::string_view charsmap) {
  ABSL_ASSIGN_OR_RETURN(CharsMap map, CharsMap::Parse(charsmap));
  return map;
}

}  // namespace amoeba
