#include "worker/plan/traced_hits.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/status/status_macros.h"
#include "base/file.h"
#include "cache/trace/replay.h"

namespace amoeba {

absl::StatusOr<double> TracedHitRate(const std::string& path, double fraction) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxTraceBytes));
  ABSL_ASSIGN_OR_RETURN(Trace trace, ParseTrace(text, path));
  std::erase_if(trace.visits, [](const Trace::Visit& visit) {
    return visit.demands.empty() ||
           std::ranges::any_of(visit.demands, [](const ExpertDemand& demand) {
             return demand.rows > 1;
           });
  });
  if (std::ssize(trace.visits) < 2 * int64_t{trace.layers}) {
    return absl::InvalidArgumentError(
        path +
        " has fewer than two steps that decode one token. Record a longer "
        "answer, with one stream.");
  }
  if (fraction >= 1) return 1.0;
  const int slots = std::max(
      1,
      static_cast<int>(std::lround(fraction * trace.layers * trace.experts)));
  const auto uses = [&trace] {
    double sum = 0;
    for (const Trace::Visit& visit : trace.visits) {
      sum += static_cast<double>(visit.demands.size());
    }
    return sum;
  };
  const double all_uses = uses();
  const double all_hits = all_uses * HitRate(trace, slots);
  trace.visits.resize(trace.visits.size() / 2);
  return std::clamp(
      (all_hits - uses() * HitRate(trace, slots)) / (all_uses - uses()), 0.0,
      1.0);
}

}  // namespace amoeba
