#ifndef AMOEBA_COORDINATOR_SCHEDULING_ROW_SHARES_H_
#define AMOEBA_COORDINATOR_SCHEDULING_ROW_SHARES_H_

#include <span>
#include <vector>

namespace amoeba {

// A sequence that has prompt left to run.
struct PrefillDemand {
  int rank = 0;
  int rows = 0;
};

// Shares `total` rows among `demands`, which are in order of arrival.
//
// A step lasts as long as its busiest rank, so ranks get equal shares. On each,
// the oldest prompt gets a quarter, so that it never starves, and then the
// shortest go first.
std::vector<int> SharePrefillRows(std::span<const PrefillDemand> demands,
                                  int ranks, int total);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_ROW_SHARES_H_
