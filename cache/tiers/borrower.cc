#include "cache/tiers/borrower.h"

#include <algorithm>
#include <utility>

namespace amoeba {

void Borrower::Borrow(ExpertId id, const SlotLayout& layout) {
  if (!layout.plain || !asked_for_.insert(id).second) return;
  ExpertWeights weights = {.form = ExpertWeights::kReadOnly};
  for (int i = 0;
       Matrix* matrix : {&weights.gate, &weights.up, &weights.down}) {
    const WeightRef& from = *layout.matrices[i++];
    if (from.shape.rows == 0) continue;
    *matrix = {from.shape, reader_.Borrow(from)};
    if (matrix->data == nullptr) return;
    holds_pages_ = true;
  }
  wave_.push_back({id.expert, weights});
}

bool Borrower::InWave(int32_t expert) const {
  return std::ranges::find(wave_, expert, &ReadyExpert::expert) != wave_.end();
}

void Borrower::ReturnAll() {
  ClearWave();
  if (std::exchange(holds_pages_, false)) reader_.ReturnBorrowed();
}

}  // namespace amoeba
