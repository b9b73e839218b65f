#include "coordinator/generation/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace amoeba {

std::string StopMatcher::Push(std::string_view text, bool may_stop) {
  if (stopped_) return "";
  const size_t seen = held_.size();
  held_ += text;
  size_t end = std::string::npos;
  for (const std::string_view stop : stops_) {
    const size_t at = held_.find(stop, seen - std::min(seen, stop.size() - 1));
    if (at == std::string::npos) continue;
    const size_t its_end = keep_stop_ ? at + stop.size() : at;
    if (its_end < end) found_ = stop;
    end = std::min(end, its_end);
  }
  if (may_stop && end != std::string::npos) {
    stopped_ = true;
    held_.resize(end);
    return Flush();
  }
  std::string_view tail = held_;
  while (!tail.empty() && std::ranges::none_of(stops_, [&](const auto& stop) {
    return stop.starts_with(tail);
  })) {
    tail.remove_prefix(1);
  }
  std::string safe = held_.substr(0, held_.size() - tail.size());
  held_.erase(0, safe.size());
  return safe;
}

std::string StopMatcher::Flush() { return std::exchange(held_, {}); }

}  // namespace amoeba
