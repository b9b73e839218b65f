#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_MARKER_PARSER_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_MARKER_PARSER_H_

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "coordinator/text/reply/reply_parser.h"

namespace amoeba {

// What the parsers share: it keeps the text that is not settled yet, and finds
// markers in it however the stream is cut. In each set of markers, none may be
// a part of another.
class MarkerParser : public ReplyParser {
 public:
  void Push(std::string_view text, Reply& reply) final;
  void Finish(Reply& reply) override;

 protected:
  struct Found {
    // All that comes before the marker, or before what may yet become one.
    std::string_view text;
    std::string_view marker;  // Empty if there is none so far.

    size_t size() const { return text.size() + marker.size(); }
  };

  // Settles some of `rest()`. Returns false if it needs more text to go on.
  virtual bool Step(Reply& reply) = 0;

  std::string_view rest() const {
    return std::string_view(held_).substr(settled_);
  }
  // Where `rest()` starts in the stream.
  size_t offset() const { return erased_ + settled_; }
  bool finished() const { return finished_; }

  // Adds `text`, which starts at `origin` in the stream, to a field of `reply`.
  static void Append(std::string_view text, size_t origin,
                     std::string Reply::* field, Reply& reply);

  // The first marker in `rest()` that starts at `from` or later and ends within
  // `limit` bytes. It does not search the same text twice, so other markers
  // need a `Take` first, or a `from` past the last that was found.
  Found Find(std::span<const std::string_view> markers, size_t from = 0,
             size_t limit = std::string_view::npos);
  // Settles and returns the start of `rest()`. The view lasts for this step.
  std::string_view Take(size_t bytes);

 private:
  void Settle(Reply& reply);

  std::string held_;
  size_t erased_ = 0;  // From the start of `held_`.
  size_t settled_ = 0;
  size_t searched_ = 0;  // Of `rest()`.
  bool finished_ = false;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_MARKER_PARSER_H_
