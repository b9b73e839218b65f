#ifndef AMOEBA_COORDINATOR_TEXT_MARKED_TEXT_H_
#define AMOEBA_COORDINATOR_TEXT_MARKED_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"

namespace amoeba {

// A text of less than 4 GiB that knows which of its bytes are trusted: those
// that a chat template or the server wrote, and no client. Only these may spell
// a control token. Text is untrusted unless it is marked, so code that loses
// the marks cannot hand a control token to a client.
class MarkedText {
 public:
  struct Span {
    uint32_t begin;
    uint32_t end;
  };

  MarkedText() = default;
  explicit MarkedText(std::string text) : text_(std::move(text)) {}
  static MarkedText Trusted(std::string text);

  const std::string& text() const { return text_; }
  std::string TakeText() && { return std::move(text_); }
  // In order. None is empty, and none touches the next.
  std::span<const Span> trusted() const { return trusted_; }
  // Whether all of the bytes [begin, end) are trusted.
  bool IsTrusted(size_t begin, size_t end) const;

  void Append(std::string_view text) { text_ += text; }
  void AppendTrusted(std::string_view text);
  void Append(const MarkedText& other) { Append(other, other.text_); }
  // `part` is a view into the text of `other`, which is not this object.
  void Append(const MarkedText& other, std::string_view part);

  // `part` is a view into `text()`.
  MarkedText Part(std::string_view part) const;
  // Converts each trusted or untrusted run by itself, and keeps its mark.
  MarkedText MapRuns(
      absl::FunctionRef<std::string(std::string_view)> convert) const;

 private:
  // The first span that ends after `offset`.
  const Span* SpanFrom(size_t offset) const;
  // No byte from `begin` on is marked yet.
  void Mark(size_t begin, size_t end);

  std::string text_;
  absl::InlinedVector<Span, 2> trusted_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_MARKED_TEXT_H_
