#include "worker/sampler.h"

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "absl/crc/crc32c.h"

namespace amoeba {
namespace {

// The baseline's vectors, which give the same bits on every machine.
namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::Full128<float> kFloats;
constexpr size_t kLanes = 4;

constexpr float kLargestFloat = std::numeric_limits<float>::max();

// The largest of `logits`, or NaN if any is not finite.
float Largest(std::span<const float> logits) {
  auto largest = hn::Set(kFloats, logits[0]);
  auto poison = hn::Zero(kFloats);
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const auto values =
        hn::LoadNOr(largest, kFloats, &logits[i], logits.size() - i);
    largest = hn::Max(largest, values);
    poison = hn::Add(poison, hn::Sub(values, values));
  }
  return hn::ReduceMax(kFloats, largest) + hn::ReduceSum(kFloats, poison);
}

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

auto Likelier(std::span<const float> logits) {
  return [logits](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  };
}

}  // namespace

absl::StatusOr<SampledToken> Sampler::Sample(const SequenceChunk& chunk,
                                             const LogitRow& row,
                                             std::span<float> logits) {
  const SamplingParams& params = chunk.sampling;
  const float largest = Largest(logits);
  if (std::isnan(largest)) {
    return absl::DataLossError(
        "the model's logits are not finite. Its weights may be damaged.");
  }
  SampledToken result;
  if (params.logits_digest) {
    result.logits_digest = static_cast<uint32_t>(absl::ComputeCrc32c(
        {reinterpret_cast<const char*>(logits.data()), logits.size_bytes()}));
  }

  if (row.forced_token) {
    result.token = *row.forced_token;
  } else {
    Penalize(chunk, logits);
    result.token = Pick(params, chunk.first_position + row.row, logits);
    for (const auto& [token, logit] : unpenalized_) logits[token] = logit;
  }

  if (params.logprobs || row.forced_token) {
    const double log_total = std::log(ComputeMasses(logits, largest, 1));
    const auto logprob = [&](int32_t token) {
      return static_cast<float>(double{logits[token]} - largest - log_total);
    };
    result.logprob = logprob(result.token);
    SelectTop(logits, params.logprobs.value_or(0));
    for (const int32_t token : ids_)
      result.top.push_back({token, logprob(token)});
  }
  return result;
}

double Sampler::ComputeMasses(std::span<const float> logits, float largest,
                              float temperature) {
  masses_.resize(logits.size());
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const size_t lanes = std::min(kLanes, logits.size() - i);
    const auto below = hn::Sub(hn::LoadN(kFloats, &logits[i], lanes),
                               hn::Set(kFloats, largest));
    // Lower exponents would only make denormals.
    const auto exponent = hn::Max(hn::Div(below, hn::Set(kFloats, temperature)),
                                  hn::Set(kFloats, -80.0f));
    hn::StoreN(hn::Exp(kFloats, exponent), kFloats, &masses_[i], lanes);
  }
  return std::accumulate(masses_.begin(), masses_.end(), 0.0);
}

void Sampler::SelectTop(std::span<const float> logits, int count) {
  ids_.resize(count > 0 ? logits.size() : 0);
  std::iota(ids_.begin(), ids_.end(), 0);
  const auto end = ids_.begin() + std::min<int64_t>(count, std::ssize(ids_));
  std::partial_sort(ids_.begin(), end, ids_.end(), Likelier(logits));
  ids_.erase(end, ids_.end());
}

void Sampler::Penalize(const SequenceChunk& chunk, std::span<float> logits) {
  const SamplingParams& params = chunk.sampling;
  unpenalized_.clear();
  // One for having been seen, and one more for each time in the output.
  counts_.resize(logits.size());
  for (int i = 0; const int32_t token : chunk.history) {
    if (counts_[token] == 0) {
      counts_[token] = 1;
      unpenalized_.push_back({token, logits[token]});
    }
    if (i++ >= chunk.prompt_length) ++counts_[token];
  }
  for (auto [token, logit] : unpenalized_) {
    const int outputs = std::exchange(counts_[token], 0) - 1;
    logit = logit > 0 ? logit / params.repetition_penalty
                      : logit * params.repetition_penalty;
    logit -= params.frequency_penalty * static_cast<float>(outputs);
    if (outputs > 0) logit -= params.presence_penalty;
    logits[token] = std::clamp(logit, -kLargestFloat, kLargestFloat);
  }
}

void Sampler::Filter(const SamplingParams& params,
                     std::span<const float> logits, double total) {
  const auto size = static_cast<int32_t>(logits.size());
  if (params.top_k > 0 && params.top_k < size) {
    SelectTop(logits, params.top_k);
    total = 0;
    for (const int32_t id : ids_) total += masses_[id];
  } else {
    // Together, tokens below this have too little mass to reach the nucleus.
    const double least = (1 - double{params.top_p}) * total / size;
    ids_.clear();
    for (int32_t id = 0; id < size; ++id) {
      if (masses_[id] >= std::min(least, 1.0)) ids_.push_back(id);
    }
    if (params.top_p < 1) std::ranges::sort(ids_, Likelier(logits));
  }
  if (params.top_p < 1) {
    size_t kept = 1;
    for (double mass = masses_[ids_[0]];
         kept < ids_.size() && mass < params.top_p * total; ++kept) {
      mass += masses_[ids_[kept]];
    }
    ids_.resize(kept);
  }
  // The likeliest token's mass is one, so it always stays.
  std::erase_if(ids_, [&](int32_t id) { return masses_[id] < params.min_p; });
}

int32_t Sampler::Pick(const SamplingParams& params, int position,
                      std::span<const float> logits) {
  const float largest = Largest(logits);
  if (params.temperature == 0) {
    return static_cast<int32_t>(std::ranges::find(logits, largest) -
                                logits.begin());
  }
  Filter(params, logits, ComputeMasses(logits, largest, params.temperature));
  double total = 0;
  for (const int32_t id : ids_) total += masses_[id];
  double left = Uniform(params.seed, position) * total;
  for (const int32_t id : ids_) {
    left -= masses_[id];
    if (left < 0) return id;
  }
  return ids_.back();
}

}  // namespace amoeba
