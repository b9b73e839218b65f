#include "coordinator/generation/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace amoeba {

std::string StopMatcher::Push(std::string_view text) {
  if (stopped_) return "";
  held_ += text;
  size_t match = std::string::npos;
  for (const std::string& stop : stops_) {
    match = std::min(match, held_.find(stop));
  }
  if (match != std::string::npos) {
    stopped_ = true;
    held_.resize(match);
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
