#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_CALL_STREAMER_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_CALL_STREAMER_H_

#include <cstddef>
#include <span>
#include <vector>

#include "coordinator/text/reply/reply_parser.h"

namespace amoeba {

// Turns ever longer readings of one block of calls into `CallPiece`s. Not
// thread-safe.
class CallStreamer {
 public:
  // Whether a block of this size has grown enough to be read again. Long ones
  // are read more seldom, or the work would be quadratic.
  bool IsDue(size_t bytes);

  // The last of `calls` has only the start of its arguments.
  void Show(std::span<const ToolCall> calls, Reply& reply);
  // Ends the block, whose calls these are.
  void Settle(std::vector<ToolCall> calls, Reply& reply);

 private:
  void Send(const ToolCall& call, bool ends, Reply& reply);

  size_t due_at_ = 0;
  size_t ended_ = 0;  // Calls of the block.
  ToolCall sent_;     // Of the next one.
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_CALL_STREAMER_H_
