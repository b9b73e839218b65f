#include "coordinator/scheduling/row_shares.h"

#include <algorithm>
#include <numeric>

namespace amoeba {
namespace {

// The indices below `count`, by ascending `size`.
template <typename Size>
std::vector<int> SmallestFirst(size_t count, const Size& size) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, size);
  return order;
}

// Shares `total` as equally as the demands allow.
std::vector<int> FairShares(std::span<const int> demands, int total) {
  std::vector<int> shares(demands.size());
  int claimants = static_cast<int>(demands.size());
  for (const int i :
       SmallestFirst(demands.size(), [&](int each) { return demands[each]; })) {
    shares[i] = std::min(demands[i], total / claimants--);
    total -= shares[i];
  }
  return shares;
}

}  // namespace

std::vector<int> SharePrefillRows(std::span<const PrefillDemand> demands,
                                  int ranks, int total) {
  std::vector<int> by_rank(ranks);
  for (const auto& [rank, rows] : demands)
    by_rank[rank] = std::min(by_rank[rank] + rows, total);
  std::vector<int> left = FairShares(by_rank, total);

  std::vector<int> shares(demands.size());
  const auto give = [&](size_t i, int most) {
    const int rows = std::min(demands[i].rows - shares[i], most);
    shares[i] += rows;
    left[demands[i].rank] -= rows;
  };
  std::vector<bool> served(ranks);
  for (size_t i = 0; i < demands.size(); ++i) {
    const int rank = demands[i].rank;
    if (!served[rank]) give(i, (left[rank] + 3) / 4);
    served[rank] = true;
  }
  for (const int i : SmallestFirst(
           demands.size(), [&](int each) { return demands[each].rows; })) {
    give(i, left[demands[i].rank]);
  }
  return shares;
}

}  // namespace amoeba
