#include "cache/trace/replay.h"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "base/file.h"
#include "base/json.h"
#include "client/command/verbs.h"

namespace amoeba::client {

absl::Status Replay(const ReplayOptions& options) {
  if (!(options.cache_fraction > 0 && options.cache_fraction <= 1)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--cache-fraction is %g, but must be above 0 and at most 1",
        options.cache_fraction));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string text,
                        ReadFile(options.trace, kMaxTraceBytes));
  ABSL_ASSIGN_OR_RETURN(const Trace trace, ParseTrace(text, options.trace));
  const int experts = trace.layers * trace.experts;
  const int slots = std::max(
      1, static_cast<int>(std::lround(options.cache_fraction * experts)));
  const double ours = HitRate(trace, slots);
  const double lru = LruHitRate(trace, slots, /*per_layer=*/false);
  const double layer_lru = LruHitRate(trace, slots, /*per_layer=*/true);
  const double optimum = OptimalHitRate(trace, slots);
  if (options.json) {
    std::cout << OrderedJson{{"steps", trace.steps},
                             {"layers", trace.layers},
                             {"experts", experts},
                             {"slots", slots},
                             {"hit_rate", ours},
                             {"lru_hit_rate", lru},
                             {"per_layer_lru_hit_rate", layer_lru},
                             {"optimal_hit_rate", optimum}}
                     .dump(2)
              << '\n';
    return absl::OkStatus();
  }
  std::cout << absl::StrFormat(
      "%d steps, %d slots for %d experts in %d layers\n\n"
      "POLICY           HITS\n"
      "Amoeba         %5.1f%%\n"
      "LRU            %5.1f%%\n"
      "LRU per layer  %5.1f%%\n"
      "optimal        %5.1f%%\n",
      trace.steps, slots, experts, trace.layers, 100 * ours, 100 * lru,
      100 * layer_lru, 100 * optimum);
  return absl::OkStatus();
}

}  // namespace amoeba::client
