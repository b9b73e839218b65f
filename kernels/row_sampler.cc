#include "kernels/row_sampler.h"

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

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

auto Likelier(std::span<const float> logits) {
  return [logits](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  };
}

}  // namespace

SampleResult RowSampler::Sample(const SampleRequest& request,
                                std::span<float> logits) {
  const float largest = Largest(logits);
  if (std::isnan(largest)) return {.token = SampleRequest::kNone};

  SampleResult result = {.token = request.forced_token};
  if (request.forced_token == SampleRequest::kNone) {
    unedited_.clear();
    for (const auto& [token, penalty, addend] : request.edits) {
      const float logit = unedited_.emplace_back(logits[token]);
      logits[token] =
          std::clamp((logit > 0 ? logit / penalty : logit * penalty) + addend,
                     -kLargestFloat, kLargestFloat);
    }
    result.token = Pick(request, logits);
    for (size_t i = 0; i < unedited_.size(); ++i) {
      logits[request.edits[i].token] = unedited_[i];
    }
  }

  if (request.logprobs != SampleRequest::kNone) {
    const double log_total = std::log(ComputeMasses(logits, largest, 1));
    const auto logprob = [&](int32_t token) {
      return static_cast<float>(double{logits[token]} - largest - log_total);
    };
    result.logprob = logprob(result.token);
    SelectTop(logits, request.logprobs);
    std::ranges::copy(ids_, result.top_tokens);
    std::ranges::transform(ids_, result.top_logprobs, logprob);
  }
  return result;
}

double RowSampler::ComputeMasses(std::span<const float> logits, float largest,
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

void RowSampler::SelectTop(std::span<const float> logits, int count) {
  ids_.resize(count > 0 ? logits.size() : 0);
  std::iota(ids_.begin(), ids_.end(), 0);
  const auto end = ids_.begin() + std::min<int64_t>(count, std::ssize(ids_));
  std::partial_sort(ids_.begin(), end, ids_.end(), Likelier(logits));
  ids_.erase(end, ids_.end());
}

void RowSampler::Filter(const SampleRequest& request,
                        std::span<const float> logits, double total) {
  const auto size = static_cast<int32_t>(logits.size());
  if (request.top_k > 0 && request.top_k < size) {
    SelectTop(logits, request.top_k);
    total = 0;
    for (const int32_t id : ids_) total += masses_[id];
  } else {
    // Together, tokens below this have too little mass to reach the nucleus.
    const double least = (1 - double{request.top_p}) * total / size;
    ids_.clear();
    for (int32_t id = 0; id < size; ++id) {
      if (masses_[id] >= std::min(least, 1.0)) ids_.push_back(id);
    }
    if (request.top_p < 1) std::ranges::sort(ids_, Likelier(logits));
  }
  if (request.top_p < 1) {
    size_t kept = 1;
    for (double mass = masses_[ids_[0]];
         kept < ids_.size() && mass < request.top_p * total; ++kept) {
      mass += masses_[ids_[kept]];
    }
    ids_.resize(kept);
  }
  // The likeliest token's mass is one, so it always stays.
  std::erase_if(ids_, [&](int32_t id) { return masses_[id] < request.min_p; });
  if (!std::ranges::is_sorted(ids_)) std::ranges::sort(ids_);
}

int32_t RowSampler::Pick(const SampleRequest& request,
                         std::span<const float> logits) {
  const float largest = Largest(logits);
  if (request.temperature == 0) {
    return static_cast<int32_t>(std::ranges::find(logits, largest) -
                                logits.begin());
  }
  Filter(request, logits, ComputeMasses(logits, largest, request.temperature));
  double total = 0;
  for (const int32_t id : ids_) total += masses_[id];
  double left = request.uniform * total;
  for (const int32_t id : ids_) {
    left -= masses_[id];
    if (left < 0) return id;
  }
  return ids_.back();
}

}  // namespace amoeba
