#include "coordinator/generation/check_ranges.h"

#include <initializer_list>
#include <limits>
#include <string_view>

#include "coordinator/prompt/request_error.h"

namespace amoeba {

absl::Status CheckRanges(const GenerationParams& params) {
  struct Range {
    std::string_view name;
    double value, least, most;
    std::string_view rule;
  };
  constexpr double kTiny = std::numeric_limits<float>::min();
  constexpr double kHuge = std::numeric_limits<float>::max();
  const SamplingParams& sampling = params.sampling;
  const auto real = [](int value) { return static_cast<double>(value); };
  static_assert(kMaxTopLogprobs == 20);
  for (const Range& range : std::initializer_list<Range>{
           {"max_new_tokens", real(params.max_new_tokens.value_or(0)), 0, kHuge,
            "0 or more"},
           {"min_new_tokens", real(params.min_new_tokens.value_or(0)), 0, kHuge,
            "0 or more"},
           {"temperature", sampling.temperature, 0, kHuge,
            "finite, and 0 or more"},
           {"top_k", real(sampling.top_k), 0, kHuge, "0 (off) or more"},
           {"top_p", sampling.top_p, kTiny, 1, "above 0 and at most 1"},
           {"min_p", sampling.min_p, 0, 1, "from 0 to 1"},
           {"repetition_penalty", sampling.repetition_penalty, kTiny, kHuge,
            "finite and above 0"},
           {"presence_penalty", sampling.presence_penalty, -2, 2,
            "from -2 to 2"},
           {"frequency_penalty", sampling.frequency_penalty, -2, 2,
            "from -2 to 2"},
           {"logprobs", real(sampling.logprobs.value_or(0)), 0, kMaxTopLogprobs,
            "from 0 to 20"}}) {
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
