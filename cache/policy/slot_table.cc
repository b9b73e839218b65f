#include "cache/policy/slot_table.h"

#include <glog/logging.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace amoeba {

SlotTable::SlotTable(int slots, int layers, int experts, EvictionPolicy& policy)
    : experts_(experts),
      policy_(policy),
      slots_(slots),
      limit_(slots),
      slot_of_(static_cast<size_t>(layers) * experts, kNoSlot),
      free_(slots) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

std::optional<Lease> SlotTable::TryAcquire(ExpertId id) {
  const int slot = slot_of_[Index(id)];
  if (slot == kNoSlot || !slots_[slot].ready) return std::nullopt;
  if (slots_[slot].leases++ == 0) {
    ++leased_;
    policy_.SetEvictable(id, false);
  }
  return Lease{id, slot};
}

void SlotTable::Release(const Lease& lease) {
  CHECK_EQ(slot_of_[Index(lease.id)], lease.slot);
  CHECK_GT(slots_[lease.slot].leases, 0);
  if (--slots_[lease.slot].leases == 0) {
    --leased_;
    policy_.SetEvictable(lease.id, true);
  }
}

int SlotTable::BeginLoad(ExpertId id) {
  CHECK(!Contains(id));
  if (free_.empty()) {
    const std::optional<ExpertId> victim = policy_.Victim();
    CHECK(victim.has_value());
    Evict(*victim);
  }
  const int slot = free_.back();
  free_.pop_back();
  slot_of_[Index(id)] = slot;
  slots_[slot].id = id;
  return slot;
}

void SlotTable::FinishLoad(ExpertId id, bool succeeded) {
  const int slot = slot_of_[Index(id)];
  CHECK(slot != kNoSlot && !slots_[slot].ready);
  if (!succeeded || slot >= limit_) {
    Free(id);
    return;
  }
  slots_[slot].ready = true;
  ++resident_;
  policy_.SetEvictable(id, true);
}

bool SlotTable::HasSpareSlot() {
  if (!free_.empty()) return true;
  const std::optional<ExpertId> victim = policy_.Victim();
  return victim && !policy_.IsServed(*victim);
}

std::vector<HotExpert> SlotTable::HotSet() const {
  std::vector<HotExpert> hot;
  for (int index = 0; index < std::ssize(slot_of_); ++index) {
    const ExpertId id = {index / experts_, index % experts_};
    if (Contains(id) && policy_.IsServed(id)) {
      hot.push_back(policy_.Summarize(id));
    }
  }
  std::ranges::stable_sort(hot, std::greater(), &HotExpert::rate);
  return hot;
}

bool SlotTable::HasUnclaimedSlot() {
  if (!free_.empty()) return true;
  const std::optional<ExpertId> victim = policy_.Victim();
  return victim && !policy_.IsExpected(*victim);
}

void SlotTable::Free(ExpertId id) {
  const int slot = std::exchange(slot_of_[Index(id)], kNoSlot);
  slots_[slot] = {};
  if (slot < limit_) free_.push_back(slot);
}

void SlotTable::Evict(ExpertId id) {
  CHECK_EQ(slots_[SlotOf(id)].leases, 0);
  policy_.SetEvictable(id, false);
  Free(id);
  --resident_;
  ++evictions_;
}

void SlotTable::Limit(int count) {
  CHECK(count > 0 && count <= std::ssize(slots_));
  const int before = std::exchange(limit_, count);
  std::erase_if(free_, [&](int slot) { return slot >= count; });
  for (int slot = count; slot < before; ++slot) {
    if (slots_[slot].ready) Evict(slots_[slot].id.value());
  }
  for (int slot = before; slot < count; ++slot) {
    if (!slots_[slot].id) free_.insert(free_.begin(), slot);
  }
}

bool SlotTable::loads_past_limit() const {
  return std::any_of(slots_.begin() + limit_, slots_.end(),
                     [](const Slot& slot) { return slot.id.has_value(); });
}

}  // namespace amoeba
