#include "coordinator/text/reply/call_streamer.h"

#include <utility>

namespace amoeba {

bool CallStreamer::IsDue(size_t bytes) {
  constexpr size_t kGrowth = 256;
  if (bytes < due_at_) return false;
  due_at_ = bytes + bytes / kGrowth;
  return true;
}

void CallStreamer::Show(std::span<const ToolCall> calls, Reply& reply) {
  while (ended_ + 1 < calls.size()) Send(calls[ended_], /*ends=*/true, reply);
  if (ended_ + 1 != calls.size()) return;
  const ToolCall& last = calls.back();
  if (sent_.name.empty() || (last.name == sent_.name &&
                             last.arguments.starts_with(sent_.arguments))) {
    Send(last, /*ends=*/false, reply);
  }
}

void CallStreamer::Settle(std::vector<ToolCall> calls, Reply& reply) {
  while (ended_ < calls.size()) Send(calls[ended_], /*ends=*/true, reply);
  for (ToolCall& call : calls) reply.tool_calls.push_back(std::move(call));
  *this = {};
}

void CallStreamer::Send(const ToolCall& call, bool ends, Reply& reply) {
  // What was sent cannot be taken back, so a call that reads differently in the
  // end starts again.
  if (call.name != sent_.name || !call.arguments.starts_with(sent_.arguments))
    sent_ = {};
  CallPiece piece = {sent_.name.empty() ? call.name : "",
                     call.arguments.substr(sent_.arguments.size()), ends};
  if (!piece.name.empty() || !piece.arguments.empty() || ends)
    reply.call_pieces.push_back(std::move(piece));
  sent_ = ends ? ToolCall() : call;
  ended_ += ends ? 1 : 0;
}

}  // namespace amoeba
