#ifndef AMOEBA_COORDINATOR_SCHEDULING_RECENT_RATIO_H_
#define AMOEBA_COORDINATOR_SCHEDULING_RECENT_RATIO_H_

namespace amoeba {

// A ratio of two sums in which older terms fade, such as time per row.
class RecentRatio {
 public:
  // The terms so far first shrink to the share `kept`.
  void Add(double amount, double weight, double kept) {
    amount_ = kept * amount_ + amount;
    weight_ = kept * weight_ + weight;
  }

  double ValueOr(double unknown) const {
    return weight_ > 0 ? amount_ / weight_ : unknown;
  }
  // As if `guess` had been measured too, with `weight`.
  double Towards(double guess, double weight) const {
    return (amount_ + guess * weight) / (weight_ + weight);
  }

 private:
  double amount_ = 0;
  double weight_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_RECENT_RATIO_H_
