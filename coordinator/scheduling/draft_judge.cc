#include "coordinator/scheduling/draft_judge.h"

#include <algorithm>
#include <ranges>

namespace amoeba {
namespace {

constexpr double kUsualHitRate = 0.8;
constexpr double kUsualWeight = 4;
constexpr double kKept = 1 - 1.0 / 64;
// What was measured also fades at each step, so that a drafter that did not
// pay is tried again.
constexpr double kKeptUnused = 1 - 1.0 / 256;
constexpr double kTimeKept = 1 - 1.0 / 8;

}  // namespace

std::vector<Drafter::Guess> DraftJudge::Weigh(
    std::span<const DraftedToken> draft, int most) const {
  std::vector<Drafter::Guess> guesses;
  double chance = 1;
  for (const auto& [token, confidence] : std::views::take(draft, most)) {
    const int kind = ClassOf(confidence);
    chance *= by_confidence_[kind].Towards((kind + 1.0) / (kClasses + 0.5),
                                           kUsualWeight);
    guesses.push_back({token, chance});
  }
  return guesses;
}

void DraftJudge::Test(std::span<const DraftedToken> draft,
                      std::span<const int32_t> tokens) {
  for (size_t i = 0; i < std::min(draft.size(), tokens.size()); ++i) {
    const bool hit = draft[i].token == tokens[i];
    by_confidence_[ClassOf(draft[i].confidence)].Add(hit ? 1 : 0, 1, kKept);
    overall_.Add(hit ? 1 : 0, 1, kKept);
    if (!hit) return;
  }
}

void DraftJudge::ObserveStep(int64_t token_micros) {
  overall_.Add(0, 0, kKeptUnused);
  if (token_micros > 0) {
    token_micros_.Add(static_cast<double>(token_micros), 1, kTimeKept);
  } else {
    token_micros_.Add(0, 1 - kKeptUnused, kKeptUnused);
  }
}

double DraftJudge::hit_rate() const {
  return overall_.Towards(kUsualHitRate, kUsualWeight);
}

int DraftJudge::ClassOf(float confidence) {
  return confidence > 0 ? static_cast<int>(
                              std::min(confidence * kClasses, kClasses - 1.0f))
                        : 0;
}

}  // namespace amoeba
