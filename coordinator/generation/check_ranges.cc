#include "coordinator/generation/check_ranges.h"

#include <limits>
#include <string_view>

#include "base/sampling_params.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {

absl::Status CheckRanges(const GenerationParams& params) {
  struct Range {
    std::string_view name;
    double value, least, most;
    std::string_view rule;
  };
  constexpr double kHuge = std::numeric_limits<float>::max();
  const SamplingParams& sampling = params.sampling;
  const auto real = [](int value) { return static_cast<double>(value); };
  static_assert(kMaxTopLogprobs == 20);
#define AMOEBA_RANGE(type, name, usual, least, most, rule, help) \
  Range{#name, static_cast<double>(sampling.name), least, most, rule},
  const Range ranges[] = {
      {"max_new_tokens", real(params.max_new_tokens.value_or(0)), 0, kHuge,
       "0 or more"},
      {"min_new_tokens", real(params.min_new_tokens.value_or(0)), 0, kHuge,
       "0 or more"},
      AMOEBA_SAMPLING_PARAMS(AMOEBA_RANGE)
          Range{"logprobs", real(sampling.logprobs.value_or(0)), 0,
                kMaxTopLogprobs, "from 0 to 20"}};
#undef AMOEBA_RANGE
  for (const Range& range : ranges) {
    // NaN fails both comparisons.
    if (range.value >= range.least && range.value <= range.most) continue;
    return InvalidField(range.name, "is ", range.value, ", but must be ",
                        range.rule);
  }
  if (params.cache_salt.size() > kMaxCacheSaltBytes) {
    return InvalidField("cache_salt", "has ", params.cache_salt.size(),
                        " bytes, but the limit is ", kMaxCacheSaltBytes);
  }
  return absl::OkStatus();
}

}  // namespace amoeba
