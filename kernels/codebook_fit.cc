#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/codebook_formats.h"
#include "kernels/fit_lanes.h"

namespace amoeba::fit {
namespace {

constexpr WeightType kType = WeightType::kIQ3_XXS;
constexpr Codebook kBook = CodebookOf(kType);
constexpr int kGroup = 32;
constexpr int kCandidates = 16;

Lanes LevelsOf(uint32_t digits) {
  Lanes levels;
  for (int i = 0; i < 4; ++i) levels[i] = kBook.levels[digits >> (8 * i) & 7];
  return levels;
}

// The entries that are nearest to one choice of four digits.
struct Neighbours {
  std::array<std::array<float, kCandidates>, 4> levels;
  std::array<uint8_t, kCandidates> entries;
};

// By the digits, as an octal number.
std::vector<Neighbours> FindNeighbours() {
  std::vector<Neighbours> all(4096);
  for (uint32_t cell = 0; cell < all.size(); ++cell) {
    const Lanes centre = LevelsOf((cell & 7) | (cell >> 3 & 7) << 8 |
                                  (cell >> 6 & 7) << 16 | cell >> 9 << 24);
    std::array<std::pair<float, int>, kBook.entries> distances;
    for (int entry = 0; entry < kBook.entries; ++entry) {
      const Lanes apart = LevelsOf(kEntryDigits<kType>[entry]) - centre;
      distances[entry] = {Sum(apart * apart), entry};
    }
    std::ranges::partial_sort(distances, distances.begin() + kCandidates);
    for (int n = 0; n < kCandidates; ++n) {
      const int entry = distances[n].second;
      all[cell].entries[n] = static_cast<uint8_t>(entry);
      const Lanes levels = LevelsOf(kEntryDigits<kType>[entry]);
      for (int i = 0; i < 4; ++i) all[cell].levels[i][n] = levels[i];
    }
  }
  return all;
}

// Entries for a group, and the weighted sums that judge them.
struct Choice {
  float Error(float step) const {
    return step * (step * squares - 2 * products);
  }
  float BestStep() const { return std::max(products, 0.0f) / squares; }

  std::array<uint8_t, kGroup / 4> entries = {};
  float squares = 0;   // Of the levels.
  float products = 0;  // Of the levels and the magnitudes.
};

class Group {
 public:
  Group() = default;

  Group(const float* values, const float* weights) : weights_(weights) {
    for (int first = 0; first < kGroup; first += 8) {
      uint32_t signs = 0;
      int cheapest = first;
      for (int i = first; i < first + 8; ++i) {
        magnitudes_[i] = std::abs(values[i]);
        signs |= static_cast<uint32_t>(values[i] < 0) << (i - first);
        if (weights[i] * magnitudes_[i] <
            weights[cheapest] * magnitudes_[cheapest]) {
          cheapest = i;
        }
      }
      // The format has only even numbers of minus signs.
      if (std::popcount(signs) % 2 == 1) {
        signs ^= 1U << (cheapest - first);
        magnitudes_[cheapest] *= -1;
      }
      signs_ |= (signs & 127) << (first / 8 * 7);
    }
  }

  uint32_t signs() const { return signs_; }

  Choice Choose(float step) const {
    static const auto& neighbours = *new auto(FindNeighbours());
    Choice choice;
    Lanes squares = {};
    Lanes products = {};
    for (int at = 0; at < kGroup; at += 4) {
      const Lanes weights = Load(weights_ + at);
      const Lanes wanted = Load(&magnitudes_[at]) * Reciprocal(step);
      const Lanes digits = Nearest(wanted / 8 - 0.5f, 0, 7);
      const Neighbours& near =
          neighbours[static_cast<int>(Sum(digits * Lanes{1, 8, 64, 512}))];
      Lanes least = INFINITY + Lanes{};
      Lanes places = {};
      for (int n = 0; n < kCandidates; n += 4) {
        Lanes errors = {};
        for (int i = 0; i < 4; ++i) {
          const Lanes apart = Load(&near.levels[i][n]) - wanted[i];
          errors += apart * apart * weights[i];
        }
        places =
            errors < least ? Lanes{0, 1, 2, 3} + static_cast<float>(n) : places;
        least = errors < least ? errors : least;
      }
      int lane = 0;
      for (int i = 1; i < 4; ++i) lane = least[i] < least[lane] ? i : lane;
      const auto best = static_cast<int>(places[lane]);
      choice.entries[at / 4] = near.entries[best];
      const Lanes levels = {near.levels[0][best], near.levels[1][best],
                            near.levels[2][best], near.levels[3][best]};
      squares += weights * levels * levels;
      products += weights * levels * Load(&magnitudes_[at]);
    }
    choice.squares = Sum(squares);
    choice.products = Sum(products);
    return choice;
  }

  // Tries steps that make the largest value each of the upper levels or more.
  float SearchStep() const {
    const float largest = *std::ranges::max_element(magnitudes_);
    float best = 0;
    float least_error = INFINITY;
    for (const float level : {44.f, 50.f, 56.f, 62.f, 68.f, 76.f}) {
      const Choice choice = Choose(largest / level);
      if (const float error = choice.Error(choice.BestStep());
          error < least_error) {
        least_error = error;
        best = choice.BestStep();
      }
    }
    return best;
  }

 private:
  const float* weights_ = nullptr;
  std::array<float, kGroup> magnitudes_ = {};  // Negative with a wrong sign.
  uint32_t signs_ = 0;
};

}  // namespace

void FitIq3(const float* values, const float* weights, uint8_t* block) {
  constexpr int kGroups = kBlock / kGroup;
  std::array<Group, kGroups> groups;
  std::array<float, kGroups> steps;
  for (int64_t g = 0; g < kGroups; ++g) {
    groups[g] = Group(values + g * kGroup, weights + g * kGroup);
    steps[g] = groups[g].SearchStep();
  }
  // A group's step is an odd multiple of it. The largest may still go up.
  const float unit = *std::ranges::max_element(steps) / 29;
  Choice whole;
  for (int64_t g = 0; g < kGroups; ++g) {
    const auto nearest = static_cast<int>(
        Nearest(Lanes{(steps[g] * Reciprocal(unit) - 1) / 2}, 0, 15)[0]);
    Choice best;
    uint32_t best_scale = 0;
    float least_error = INFINITY;
    for (int scale = std::max(nearest - 2, 0);
         scale <= std::min(nearest + 2, 15); ++scale) {
      const float step = unit * static_cast<float>(2 * scale + 1);
      const Choice choice = groups[g].Choose(step);
      if (choice.Error(step) >= least_error) continue;
      least_error = choice.Error(step);
      best = choice;
      best_scale = scale;
    }
    const auto odd = static_cast<float>(2 * best_scale + 1);
    whole.squares += best.squares * odd * odd;
    whole.products += best.products * odd;
    std::ranges::copy(best.entries, block + 2 + g * kGroup / 4);
    const uint32_t word = groups[g].signs() | best_scale << 28;
    std::memcpy(block + 2 + kBlock / 4 + 4 * g, &word, sizeof word);
  }
  PutHalf(whole.BestStep() / kBook.unit, block);
}

}  // namespace amoeba::fit
