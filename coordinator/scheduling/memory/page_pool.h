#ifndef AMOEBA_COORDINATOR_SCHEDULING_MEMORY_PAGE_POOL_H_
#define AMOEBA_COORDINATOR_SCHEDULING_MEMORY_PAGE_POOL_H_

#include <cstdint>
#include <list>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "coordinator/scheduling/memory/disk_index.h"
#include "model/protocol/step_plan.h"

namespace amoeba {

// The ids of one worker's KV pages and spill slots, and an index of what they
// hold. Not thread-safe.
//
// A page can be published under a key. From then on it is never written, any
// number of sequences may hold it, and it outlasts them until the pool needs
// it. Pages that were returned first are evicted first.
//
// An evicted page goes to a spill slot, in place of what was evicted longest
// ago. The slot keeps its copy when that is restored, so it is written once.
// What neither has may be loaded from the worker's disk. The pool only lists
// these moves, for the next step to make. Once they are in a plan, no page may
// be taken until `Settle`.
//
// The lowest blank id goes out first, so that the worker needs memory only for
// the pages within `reach`.
class PagePool {
 public:
  // Once `prefix_pages` are idle, they are evicted before the reach grows, and
  // any more are evicted twice as fast as pages are taken. 0 is no limit.
  explicit PagePool(int32_t size, int32_t spill_slots = 0,
                    int32_t prefix_pages = 0, DiskIndex disk = {})
      : size_(size),
        spill_slots_(spill_slots),
        prefix_pages_(prefix_pages > 0 ? prefix_pages : size),
        disk_(std::move(disk)) {}
  PagePool(const PagePool&) = delete;
  PagePool(PagePool&&) noexcept = default;

  // Requires a free page.
  int32_t Take();
  // The last goes back first.
  void Return(std::span<const int32_t> pages);
  // It will be the first to be evicted, and is not worth a spill slot.
  void ReturnExpendable(int32_t id);

  // Whether `Acquire` would find it, in the pool, in a slot or on the disk.
  bool Has(const PageKey& key) const;
  bool IsHeld(const PageKey& key) const;
  // Requires a free page for each that is not held.
  std::vector<int32_t> Acquire(std::span<const PageKey> keys);
  // Returns the page to hold from now on, which is another one if the pool had
  // `key` already.
  int32_t Publish(const PageKey& key, int32_t page);
  // Takes `key` out of the index, if it is there. Whoever holds its page keeps
  // it.
  void Withdraw(const PageKey& key);

  // Both are allowed at first. Without saving, an evicted page is lost.
  void AllowMoves(bool saving, bool restoring) {
    saving_ = saving;
    restoring_ = restoring;
  }
  // The moves since the last `Settle`.
  bool has_moves() const {
    return !saves_.empty() || !restores_.empty() || !loads_.empty();
  }
  std::vector<PageMove> saves() const;
  const std::vector<PageMove>& restores() const { return restores_; }
  const std::vector<std::pair<PageKey, int32_t>>& loads() const {
    return loads_;
  }
  // Unless the moves were `made`, forgets all that they carried. The pages of
  // `restores` and `loads` are then worthless to whoever holds them.
  void Settle(bool made);

  DiskIndex& disk() { return disk_; }
  // The page that has the key's contents now, or `NamedPage::kNoPage`.
  int32_t PageOf(const PageKey& key) const;

  // Pages that a sequence holds.
  int32_t used() const {
    return static_cast<int32_t>(pages_.size() - blank_.size() - idle_.size());
  }
  int32_t free() const { return size_ - used(); }
  // No page from this id on is held, cached or about to be moved.
  int32_t reach() const { return static_cast<int32_t>(pages_.size()); }
  int32_t spill_slots() const { return spill_slots_; }

 private:
  static constexpr int32_t kNone = -1;

  // It has a page, a slot or both.
  struct Entry {
    int32_t page = kNone;
    int32_t slot = kNone;
  };
  using Node = std::pair<const PageKey, Entry>;

  struct Page {
    int holders = 0;
    Node* node = nullptr;
    std::list<int32_t>::iterator idle;  // If it is published and has no holder.
    bool expendable = false;
    bool arriving = false;  // It is among the restores or the loads.
  };

  struct Slot {
    Node* node = nullptr;
    std::list<int32_t>::iterator turn;  // In `turns_`, or in `being_read_`.
    bool being_read = false;
  };

  void Hold(int32_t id);
  // Makes the page that has been idle longest blank.
  void EvictOldest();
  // Returns `kNone` if there is no slot that may be written.
  int32_t TakeSlot();
  void Forget(Node& node);

  int32_t size_;
  int32_t spill_slots_;
  int32_t prefix_pages_;
  DiskIndex disk_;
  bool saving_ = true;
  bool restoring_ = true;

  absl::node_hash_map<PageKey, Entry> index_;

  std::vector<Page> pages_;  // Those within `reach`.
  std::set<int32_t> blank_;
  std::list<int32_t> idle_;  // Longest idle first.

  std::vector<Slot> slots_;   // Those that have ever been written.
  std::list<int32_t> turns_;  // To be written: the empty, and then the oldest.
  std::list<int32_t> being_read_;
  std::map<int32_t, int32_t> saves_;  // The page for each slot.
  std::vector<PageMove> restores_;
  std::vector<std::pair<PageKey, int32_t>> loads_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_MEMORY_PAGE_POOL_H_
