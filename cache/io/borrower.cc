#include "cache/io/borrower.h"

#include <algorithm>
#include <utility>

namespace amoeba {

void Borrower::Borrow(int32_t index, const ExpertSpec& expert) {
  if (!asked_for_.insert(&expert).second) return;
  has_borrowed_ = true;
  const auto find = [&](const WeightRef& from, Matrix& to) {
    if (from.shape.rows == 0) return true;
    to = {from.shape, reader_.Borrow(from)};
    return to.data != nullptr;
  };
  ExpertWeights weights = {.form = ExpertWeights::kReadOnly};
  if (find(expert.gate, weights.gate) && find(expert.up, weights.up) &&
      find(expert.down, weights.down)) {
    wave_.push_back({index, weights});
  }
}

bool Borrower::InWave(int32_t expert) const {
  return std::ranges::find(wave_, expert, &ReadyExpert::expert) != wave_.end();
}

void Borrower::ReturnAll() {
  ClearWave();
  if (std::exchange(has_borrowed_, false)) reader_.ReturnBorrowed();
}

}  // namespace amoeba
