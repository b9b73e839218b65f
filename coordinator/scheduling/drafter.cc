#include "coordinator/scheduling/drafter.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace amoeba {
namespace {

// The short one finds a match early, and the long one a better match.
constexpr std::array kNgrams = {2, 5};
// A longer match is no better evidence, and would take longer to confirm.
constexpr int kLongestMatch = 32;
constexpr int kCellsPerToken = 4;

// By class of length, until a sequence has shown its own rates.
constexpr std::array kUsualHitRates = {0.3, 0.5, 0.7, 0.85, 0.9};
constexpr double kUsualWeight = 4;
constexpr double kKept = 1 - 1.0 / 64;
constexpr double kLeastChance = 0.1;

}  // namespace

std::vector<Drafter::Guess> Drafter::Draft(std::span<const int32_t> tokens,
                                           int most) {
  const auto size = static_cast<int>(tokens.size());
  if (seen_ == 0) {  // A prompt says nothing of how the model continues.
    Rebuild(tokens.first(size - 1));
    seen_ = size - 1;
  }
  while (seen_ < size) Extend(tokens.first(++seen_));

  std::vector<Guess> guesses;
  double chance = 1;
  for (int i = 0; i < most && match_.length > 0; ++i) {
    const int kind = ClassOf(match_.length + i);
    chance *= hit_rates_[kind].Towards(kUsualHitRates[kind], kUsualWeight);
    if (chance < kLeastChance) break;
    // A match that reaches the end of the tokens repeats itself.
    guesses.push_back({tokens[match_.next + i % (size - match_.next)], chance});
  }
  return guesses;
}

// 2 and 3, 4 to 7, 8 to 15, and so on.
int Drafter::ClassOf(int length) {
  return std::bit_width<unsigned>(std::min(length, kLongestMatch)) - 2;
}

Drafter::Match Drafter::Enter(std::span<const int32_t> tokens, int end) {
  Match best;
  for (const int n : kNgrams) {
    if (end < n) break;
    uint64_t hash = n;
    for (const int32_t token : tokens.subspan(end - n, n)) {
      hash = (hash + token) * 0x9E3779B97F4A7C15;
    }
    int32_t& cell = ends_[hash >> (64 - std::countr_zero(ends_.size()))];
    Match match = {.next = std::exchange(cell, end)};
    if (match.next == end) continue;  // Both n-grams have this cell.
    while (match.length < std::min(match.next, kLongestMatch) &&
           tokens[match.next - match.length - 1] ==
               tokens[end - match.length - 1]) {
      ++match.length;
    }
    if (match.length >= n && match.length > best.length) best = match;
  }
  return best;
}

void Drafter::Rebuild(std::span<const int32_t> tokens) {
  ends_.assign(std::bit_ceil(kCellsPerToken * (tokens.size() + 1)), 0);
  for (int end = 1; end <= std::ssize(tokens); ++end) Enter(tokens, end);
}

void Drafter::Extend(std::span<const int32_t> tokens) {
  if (match_.length > 0) {
    const bool hit = tokens[match_.next] == tokens.back();
    hit_rates_[ClassOf(match_.length)].Add(hit ? 1 : 0, 1, kKept);
    match_ = hit ? Match{match_.next + 1, match_.length + 1} : Match{};
  }
  if (kCellsPerToken * tokens.size() > ends_.size()) {
    Rebuild(tokens.first(tokens.size() - 1));
  }
  const Match found = Enter(tokens, static_cast<int>(tokens.size()));
  if (found.length > match_.length) match_ = found;
}

}  // namespace amoeba
