#include "coordinator/generation/check_ranges.h"

#include <limits>
#include <string_view>

#include "base/sampling_params.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {

namespace {

absl::Status CheckForm(const ReplyForm& form) {
  size_t bytes = 0;
  for (const ToolForm& tool : form.tools) bytes += tool.schema.size();
  if (form.answer) {
    const std::vector<std::string>& texts = form.answer->texts;
    if (texts.empty() || texts.size() > kMaxFormChoices) {
      return InvalidField(form.answer->field, "has ", texts.size(),
                          " choices, but must have from 1 to ",
                          kMaxFormChoices);
    }
    for (const std::string& text : texts) bytes += text.size();
  }
  if (bytes <= kMaxFormBytes) return absl::OkStatus();
  return InvalidField(form.answer ? form.answer->field : "tools", "has ", bytes,
                      " bytes to enforce, but the limit is ", kMaxFormBytes);
}

}  // namespace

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
  return CheckForm(params.form);
}

}  // namespace amoeba
