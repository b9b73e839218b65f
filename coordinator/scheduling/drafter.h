#ifndef AMOEBA_COORDINATOR_SCHEDULING_DRAFTER_H_
#define AMOEBA_COORDINATOR_SCHEDULING_DRAFTER_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/scheduling/recent_ratio.h"

namespace amoeba {

// Guesses how one sequence goes on, from what followed its latest tokens where
// they occurred before. Not thread-safe.
//
// Every new token tests its guess, drafted or not, so it learns at no cost how
// far this sequence's matches can be trusted. A token takes constant time,
// amortised, and at most 32 bytes.
class Drafter {
 public:
  struct Guess {
    int32_t token = 0;
    double chance = 0;  // That it and all guesses before it are right.
  };

  // At most `most` guesses, which end before one is too unlikely to pay. The
  // `tokens` of each call start with those of the call before.
  std::vector<Guess> Draft(std::span<const int32_t> tokens, int most);

 private:
  // The `length` tokens before `next` equal the latest ones. 0 is no match.
  struct Match {
    int next = 0;
    int length = 0;
  };

  static constexpr int kLengthClasses = 5;

  static int ClassOf(int length);
  // Enters the n-grams that end at `end`, and returns the best match of those
  // that they replace.
  Match Enter(std::span<const int32_t> tokens, int end);
  // Indexes all of `tokens` anew.
  void Rebuild(std::span<const int32_t> tokens);
  // Takes in the last of `tokens`.
  void Extend(std::span<const int32_t> tokens);

  // By hash of an n-gram, where it last ended. A collision only loses a match.
  std::vector<int32_t> ends_;
  int seen_ = 0;
  Match match_;
  std::array<RecentRatio, kLengthClasses> hit_rates_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_DRAFTER_H_
