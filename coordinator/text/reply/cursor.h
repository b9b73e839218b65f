#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_CURSOR_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_CURSOR_H_

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string_view>

#include "absl/strings/ascii.h"

namespace amoeba {

// The part of a call's text that is still to be read.
class Cursor {
 public:
  // How deep a call's values may be nested.
  static constexpr size_t kMaxDepth = 128;

  explicit Cursor(std::string_view text) : text_(text) {}

  size_t bytes_left() const { return text_.size(); }

 protected:
  bool IsNext(std::string_view word) const {
    return absl::StripLeadingAsciiWhitespace(text_).starts_with(word);
  }

  // Passes `word` and the white space before it, if it comes next.
  bool Skip(std::string_view word) {
    if (!IsNext(word)) return false;
    text_ = absl::StripLeadingAsciiWhitespace(text_).substr(word.size());
    return true;
  }

  // The end of the text does as well as the marker.
  bool Close(std::string_view marker) {
    return Skip(marker) || absl::StripLeadingAsciiWhitespace(text_).empty();
  }

  // Passes the next `word`, and returns what was before it.
  std::optional<std::string_view> Until(std::string_view word) {
    const size_t at = text_.find(word);
    if (at == std::string_view::npos) return std::nullopt;
    const std::string_view before = text_.substr(0, at);
    text_.remove_prefix(at + word.size());
    return before;
  }

  // The rest of the text, as far as it cannot be the start of `word`.
  std::string_view AllBefore(std::string_view word) const {
    size_t size = text_.size() - std::min(text_.size(), word.size());
    while (!word.starts_with(text_.substr(size))) ++size;
    return text_.substr(0, size);
  }

  std::string_view text_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_CURSOR_H_
