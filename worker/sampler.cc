#include "worker/sampler.h"

#include <algorithm>
#include <cmath>

namespace amoeba {
namespace {

static_assert(kMaxTopLogprobs == SampleResult::kMaxTop);

// The finaliser of SplitMix64.
uint64_t Mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

// In [0, 1).
double Uniform(uint64_t seed, int position) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint64_t bits = Mix(Mix(seed) + kGoldenRatio * (position + 1));
  return std::ldexp(static_cast<double>(bits >> 11), -53);
}

}  // namespace

SampleRequest Sampler::Request(const SequenceChunk& chunk, const LogitRow& row,
                               std::vector<LogitEdit>& edits) {
  const SamplingParams& params = chunk.sampling;
  if (row.forced_token) {
    return {.forced_token = *row.forced_token,
            .logprobs = params.logprobs.value_or(0)};
  }

  edits.clear();
  const auto edit = [&](int32_t token) -> LogitEdit& {
    if (edit_of_[token] == kUnedited) {
      edit_of_[token] = static_cast<int32_t>(edits.size());
      edits.push_back({token});
    }
    return edits[edit_of_[token]];
  };
  // Drafted tokens that follow the row are not yet part of its history.
  const int64_t later = std::ssize(chunk.tokens) - 1 - row.row;
  const int64_t size = std::ssize(chunk.history);
  const auto history = std::span(chunk.history)
                           .first(size - std::clamp<int64_t>(later, 0, size));
  const size_t prompt = std::min<size_t>(chunk.prompt_length, history.size());
  for (const int32_t token : history.subspan(prompt)) {
    edit(token).addend -= params.frequency_penalty;
  }
  for (LogitEdit& output : edits) output.addend -= params.presence_penalty;
  for (const int32_t token : history) {
    edit(token).penalty = params.repetition_penalty;
  }
  for (const auto& [token, bias] : params.logit_bias)
    edit(token).addend += bias;
  for (const LogitEdit& each : edits) edit_of_[each.token] = kUnedited;

  SampleRequest to = {
      .edits = edits,
      .uniform = Uniform(params.seed, chunk.first_position + row.row),
      .logprobs = params.logprobs.value_or(SampleRequest::kNone),
      .mask = {reinterpret_cast<const uint8_t*>(row.mask.data()),
               row.mask.size()}};
  const SamplingParams& from = params;
  AMOEBA_SAMPLING_FILTERS(AMOEBA_COPY_PARAM)
  return to;
}

SampledToken Sampler::Read(const SampleRequest& request,
                           const SampleResult& result) const {
  if (result.token == SampleRequest::kNone) return {SampledToken::kNotFinite};
  SampledToken sample = {result.token, result.logprob};
  for (int i = 0; i < request.logprobs && i < std::ssize(edit_of_); ++i) {
    sample.top.push_back({result.top_tokens[i], result.top_logprobs[i]});
  }
  return sample;
}

}  // namespace amoeba
