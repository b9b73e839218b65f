#include "coordinator/text/reply/marker_parser.h"

#include <algorithm>
#include <utility>

namespace amoeba {

void MarkerParser::Push(std::string_view text, Reply& reply) {
  held_ += text;
  Settle(reply);
}

void MarkerParser::Finish(Reply& reply) {
  finished_ = true;
  Settle(reply);
}

void MarkerParser::Settle(Reply& reply) {
  while (Step(reply)) {
  }
  erased_ += settled_;
  held_.erase(0, std::exchange(settled_, 0));
}

void MarkerParser::Append(std::string_view text, size_t origin,
                          std::string Reply::* field, Reply& reply) {
  reply.*field += text;
  if (field != &Reply::content) return;
  for (size_t i = 0; i < text.size(); ++i) reply.origins.push_back(origin + i);
}

MarkerParser::Found MarkerParser::Find(
    std::span<const std::string_view> markers, size_t from, size_t limit) {
  const std::string_view text = rest().substr(0, limit);
  for (searched_ = std::max(searched_, from); searched_ < text.size();
       ++searched_) {
    const std::string_view before = text.substr(0, searched_);
    const std::string_view tail = text.substr(searched_);
    for (const std::string_view marker : markers) {
      if (tail.starts_with(marker)) return {before, marker};
      if (!finished_ && marker.starts_with(tail)) return {before};
    }
  }
  return {text};
}

std::string_view MarkerParser::Take(size_t bytes) {
  const std::string_view taken = rest().substr(0, bytes);
  settled_ += taken.size();
  searched_ = 0;
  return taken;
}

}  // namespace amoeba
