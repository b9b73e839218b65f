#include "coordinator/text/precompiled.h"

#include <utf8proc.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

// A double-array trie in the layout of darts-clone, whose values are offsets of
// NUL-terminated replacements.
class CharsMap {
 public:
  CharsMap(std::string_view trie, std::string_view replacements)
      : units_(trie.size() / 4), replacements_(replacements) {
    std::memcpy(units_.data(), trie.data(), units_.size() * 4);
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
    uint32_t node = Offset(Unit(0));
    for (const char c : key) {
      const auto byte = static_cast<uint8_t>(c);
      node ^= byte;
      const uint32_t unit = Unit(node);
      if (byte == 0 || (unit & (kIsValue | 0xFF)) != byte) break;
      node ^= Offset(unit);
      if ((unit & kHasValue) == 0) continue;
      const uint32_t at = Unit(node) & ~kIsValue;
      if (at >= replacements_.size() || IsContinuationByte(replacements_[at])) {
        break;
      }
      return replacements_.c_str() + at;
    }
    return std::nullopt;
  }

  static constexpr uint32_t kIsValue = 1U << 31;
  static constexpr uint32_t kHasValue = 1U << 8;
  static constexpr uint32_t kHasWideOffset = 1U << 9;

  static uint32_t Offset(uint32_t unit) {
    return (unit >> 10) << ((unit & kHasWideOffset) != 0 ? 8 : 0);
  }
  uint32_t Unit(uint32_t node) const {
    return node < units_.size() ? units_[node] : 0;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

absl::StatusOr<Normalizer> PrecompiledNormalizer(std::string_view charsmap) {
  uint32_t trie_bytes = 0;
  if (charsmap.size() >= sizeof trie_bytes) {
    std::memcpy(&trie_bytes, charsmap.data(), sizeof trie_bytes);
    charsmap.remove_prefix(sizeof trie_bytes);
  }
  if (trie_bytes < 4 || trie_bytes > charsmap.size() ||
      !IsValidUtf8(charsmap.substr(trie_bytes))) {
    return absl::InvalidArgumentError("precompiled_charsmap is damaged");
  }
  return CharsMap(charsmap.substr(0, trie_bytes), charsmap.substr(trie_bytes));
}

}  // namespace amoeba
