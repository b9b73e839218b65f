#include "kernels/row_sampler.h"

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/round.h"

namespace amoeba {
namespace {

// The baseline's vectors, which give the same bits on every machine.
namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::Full128<float> kFloats;
constexpr size_t kLanes = 4;

constexpr float kLargestFloat = std::numeric_limits<float>::max();

// Masses are summed in runs, which also lets a draw skip most of them.
constexpr size_t kRun = 64;

// The largest of `logits`, or NaN if any is not finite.
float Largest(std::span<const float> logits) {
  constexpr size_t kVectors = 4;
  const auto first = hn::Set(kFloats, logits[0]);
  std::array largest = {first, first, first, first};
  auto poison = hn::Zero(kFloats);
  const auto take = [&](size_t which, auto values) {
    largest[which] = hn::Max(largest[which], values);
    poison = hn::Or(poison, hn::Sub(values, values));
  };
  size_t i = 0;
  for (; i + kVectors * kLanes <= logits.size(); i += kVectors * kLanes) {
#pragma GCC unroll 4
    for (size_t j = 0; j < kVectors; ++j) {
      take(j, hn::LoadU(kFloats, &logits[i + j * kLanes]));
    }
  }
  for (; i < logits.size(); ++i) take(0, hn::Set(kFloats, logits[i]));
  return hn::ReduceMax(kFloats, hn::Max(hn::Max(largest[0], largest[1]),
                                        hn::Max(largest[2], largest[3]))) +
         hn::ReduceSum(kFloats, poison);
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
    result.token = request.mask.empty()
                       ? Pick(request, logits,
                              request.edits.empty() ? largest : Largest(logits))
                       : PickAllowed(request, logits);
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
  masses_.resize(RoundUp(logits.size(), kLanes));
  run_masses_.clear();
  for (size_t run = 0; run < logits.size(); run += kRun) {
    auto sum = hn::Zero(kFloats);
    for (size_t i = run; i < std::min(run + kRun, logits.size()); i += kLanes) {
      const size_t lanes = logits.size() - i;
      const auto values = lanes >= kLanes
                              ? hn::LoadU(kFloats, &logits[i])
                              : hn::LoadN(kFloats, &logits[i], lanes);
      const auto below = hn::Sub(values, hn::Set(kFloats, largest));
      // Lower exponents would only make denormals.
      const auto exponent =
          hn::Max(hn::Div(below, hn::Set(kFloats, temperature)),
                  hn::Set(kFloats, -80.0f));
      auto masses = hn::Exp(kFloats, exponent);
      if (lanes < kLanes) {
        masses = hn::IfThenElseZero(hn::FirstN(kFloats, lanes), masses);
      }
      hn::StoreU(masses, kFloats, &masses_[i]);
      sum = hn::Add(sum, masses);
    }
    run_masses_.push_back(hn::ReduceSum(kFloats, sum));
  }
  return std::accumulate(run_masses_.begin(), run_masses_.end(), 0.0);
}

void RowSampler::SelectTop(std::span<const float> logits, int count) {
  ids_.resize(std::min<size_t>(count, logits.size()));
  if (ids_.empty()) return;
  std::iota(ids_.begin(), ids_.end(), 0);
  // The least likely of the best so far is at the heap's front.
  const auto likelier = Likelier(logits);
  std::ranges::make_heap(ids_, likelier);
  float least = logits[ids_.front()];
  for (auto id = static_cast<int32_t>(ids_.size()); id < std::ssize(logits);
       ++id) {
    if (logits[id] <= least) continue;
    std::ranges::pop_heap(ids_, likelier);
    ids_.back() = id;
    std::ranges::push_heap(ids_, likelier);
    least = logits[ids_.front()];
  }
  std::ranges::sort_heap(ids_, likelier);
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

// The others are left out, since no logit is low enough to have no mass.
int32_t RowSampler::PickAllowed(const SampleRequest& request,
                                std::span<const float> logits) {
  allowed_ids_.clear();
  allowed_logits_.clear();
  for (int32_t byte = 0; byte < std::ssize(request.mask); ++byte) {
    for (unsigned bits = request.mask[byte]; bits != 0; bits &= bits - 1) {
      const int32_t id = 8 * byte + std::countr_zero(bits);
      allowed_ids_.push_back(id);
      allowed_logits_.push_back(logits[id]);
    }
  }
  return allowed_ids_[Pick(request, allowed_logits_, Largest(allowed_logits_))];
}

int32_t RowSampler::Pick(const SampleRequest& request,
                         std::span<const float> logits, float largest) {
  if (request.temperature == 0) {
    return static_cast<int32_t>(std::ranges::find(logits, largest) -
                                logits.begin());
  }
  const double total = ComputeMasses(logits, largest, request.temperature);
  double left = request.uniform * total;
  if (request.top_k == 0 && request.top_p >= 1 && request.min_p == 0) {
    size_t run = 0;
    while (run + 1 < run_masses_.size() && left >= run_masses_[run]) {
      left -= run_masses_[run++];
    }
    ids_.resize(std::min(kRun, logits.size() - run * kRun));
    std::iota(ids_.begin(), ids_.end(), run * kRun);
  } else {
    Filter(request, logits, total);
    left = 0;
    for (const int32_t id : ids_) left += masses_[id];
    left *= request.uniform;
  }
  for (const int32_t id : ids_) {
    left -= masses_[id];
    if (left < 0) return id;
  }
  return ids_.back();
}

}  // namespace amoeba
