#include "cache/policy/prefetcher.h"

#include <algorithm>
#include <utility>

namespace amoeba {
namespace {

// A wrong guess on an idle link is dropped after a matrix or two, which costs
// about what a right one saves.
constexpr float kLeastScore = 0.5f;
// On a busy link, a wrong guess costs a whole read.
constexpr float kSureScore = 0.8f;
constexpr float kGain = 1.0f / 64;

constexpr float kLeastChance = 0.5f;

}  // namespace

Prefetcher::Prefetcher(int layers, int experts, EvictionPolicy& policy,
                       const SlotTable& table)
    : layers_(layers),
      experts_(experts),
      policy_(policy),
      table_(table),
      stakes_(static_cast<size_t>(layers) * experts),
      chances_(experts) {
  // Until they have been scored, only several rows' votes count as sure.
  scores_.fill(kLeastScore);
  std::fill(&scores_[2 * ExpertVotes::kFirstChoice], &scores_[kVoteGrades], 1);
}

void Prefetcher::Advance(int layer, std::span<const ExpertDemand> demands) {
  const auto settle = [&](int32_t expert, bool right) {
    const Stake stake = std::exchange(StakeOn({layer, expert}), {});
    (right ? useful_bytes_ : wasted_bytes_) += stake.bytes;
    for (const int8_t grade : stake.grades) {
      if (grade == kNoGrade) continue;
      // Decaying to zero would reach the slow subnormal numbers.
      scores_[grade] += kGain * ((right ? 1 : 1e-6f) - scores_[grade]);
    }
  };
  for (const ExpertDemand& demand : demands) settle(demand.expert, true);
  for (int expert = 0; expert < experts_; ++expert) settle(expert, false);

  evidence_.clear();
  AddHistory((layer + 1) % layers_);
  // Or the next layer's demands might evict these before their use.
  if (std::ssize(demands) <= table_.slots() / 4) {
    AddHistory((layer + 2) % layers_);
  }
  Choose();
}

void Prefetcher::TakeVotes(int layer, std::span<const ExpertVotes> likely) {
  std::erase_if(evidence_,
                [&](const Evidence& each) { return each.id.layer == layer; });
  const auto later = std::ssize(evidence_);
  for (const auto& [expert, votes] : likely) {
    evidence_.push_back({{layer, expert}, std::min(votes, kVoteGrades - 1)});
  }
  std::ranges::rotate(evidence_, evidence_.begin() + later);
  Choose();
}

void Prefetcher::CountRead(ExpertId id, int64_t bytes) {
  Stake& stake = StakeOn(id);
  if (stake.grades != Stake().grades) stake.bytes += bytes;
}

void Prefetcher::AddHistory(int layer) {
  std::ranges::fill(chances_, 0.0f);
  policy_.history().Forecast(layer, 0, chances_);
  for (int expert = 0; expert < experts_; ++expert) {
    if (chances_[expert] < kLeastChance) continue;
    const auto grade =
        static_cast<int>(kHistoryGrades * (chances_[expert] - kLeastChance) /
                         (1 - kLeastChance));
    evidence_.push_back(
        {{layer, expert}, kVoteGrades + std::min(grade, kHistoryGrades - 1)});
  }
}

void Prefetcher::Choose() {
  guesses_.clear();
  for (int quota = table_.slots() / 2; const auto& [id, grade] : evidence_) {
    if (!policy_.IsServed(id)) continue;
    const bool missing = !table_.Contains(id);
    if (missing) {
      StakeOn(id).grades[grade < kVoteGrades ? 0 : 1] =
          static_cast<int8_t>(grade);
    }
    if (scores_[grade] < kLeastScore || quota-- <= 0) continue;
    policy_.Expect(id);
    if (missing) guesses_.push_back({id, scores_[grade] >= kSureScore});
  }
}

}  // namespace amoeba
