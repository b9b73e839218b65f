#ifndef AMOEBA_CACHE_POLICY_SLOT_TABLE_H_
#define AMOEBA_CACHE_POLICY_SLOT_TABLE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "cache/policy/eviction_policy.h"
#include "cache/policy/expert_id.h"

namespace amoeba {

// Pins `id` in `slot` until it is given back to `SlotTable::Release`.
struct Lease {
  ExpertId id;
  int slot = 0;
};

// Which expert each slot of one memory tier holds. Not thread-safe.
//
// A slot is free, loading or ready. Only ready slots with no lease are offered
// to the policy for eviction, and only when no slot is free. An expert is in at
// most one slot.
class SlotTable {
 public:
  // `policy` is for `layers` layers of `experts` experts, and outlives the
  // table.
  SlotTable(int slots, int layers, int experts, EvictionPolicy& policy);

  // Returns nothing if `id` is not ready.
  std::optional<Lease> TryAcquire(ExpertId id);
  void Release(const Lease& lease);

  // Of an expert that is loading or ready, or else `kNoSlot`.
  static constexpr int kNoSlot = -1;
  int SlotOf(ExpertId id) const { return slot_of_[Index(id)]; }
  bool Contains(ExpertId id) const { return SlotOf(id) != kNoSlot; }

  // Takes a slot for `id`, which has none. Needs `available() > 0`. Slots that
  // have been used before come first, so that the others stay untouched.
  int BeginLoad(ExpertId id);
  // Makes the slot of `id` ready, or free if the load failed.
  void FinishLoad(ExpertId id, bool succeeded);

  // Whether a load could begin without evicting an expert that is served.
  bool HasSpareSlot();
  // The same for one that the policy counts on being used.
  bool HasUnclaimedSlot();

  // The served experts that have slots, the most used first.
  std::vector<HotExpert> HotSet() const;

  // From now on uses only the first `count` of the slots that it was made with.
  // Needs no lease on the others, whose experts are evicted. A load that has
  // begun in one counts as failed when it finishes.
  void Limit(int count);
  bool loads_past_limit() const;

  int slots() const { return limit_; }
  int free() const { return static_cast<int>(free_.size()); }
  int resident() const { return resident_; }
  int leased() const { return leased_; }
  // Slots that are free or may be evicted.
  int available() const { return free() + resident_ - leased_; }
  int64_t evictions() const { return evictions_; }

 private:
  struct Slot {
    std::optional<ExpertId> id;
    bool ready = false;
    int leases = 0;
  };

  int Index(ExpertId id) const { return id.layer * experts_ + id.expert; }
  void Free(ExpertId id);
  void Evict(ExpertId id);

  const int experts_;
  EvictionPolicy& policy_;
  std::vector<Slot> slots_;
  int limit_;
  std::vector<int> slot_of_;  // [layer][expert]
  std::vector<int> free_;     // Taken from the back.
  int resident_ = 0;
  int leased_ = 0;
  int64_t evictions_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_POLICY_SLOT_TABLE_H_
