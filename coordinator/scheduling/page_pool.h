#ifndef AMOEBA_COORDINATOR_SCHEDULING_PAGE_POOL_H_
#define AMOEBA_COORDINATOR_SCHEDULING_PAGE_POOL_H_

#include <array>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "base/tensor.h"
#include "model/protocol/step_plan.h"

namespace amoeba {

// The ids of one worker's KV pages and spill slots, and an index of the
// prefixes that they hold. Not thread-safe.
//
// A full page can be indexed by its tokens and the entry before it. From then
// on it is never written, any number of sequences may hold it, and it outlasts
// them until the pool has no blank page left. Whoever holds an indexed page
// holds those before it and returns them after it, so they are evicted later.
//
// An evicted page goes to a spill slot, in place of what was evicted longest
// ago. The slot keeps its copy when that is restored, so it is written once.
// The pool only lists these moves, for the next step to make. Once they are in
// a plan, nothing may be taken or indexed until `Settle`.
//
// The lowest blank id goes out first, so pages that were never needed never
// become resident.
class PagePool {
 public:
  explicit PagePool(int32_t size, int32_t spill_slots = 0)
      : size_(size), spill_slots_(spill_slots) {}
  PagePool(const PagePool&) = delete;
  PagePool(PagePool&&) = default;

  // Requires a free page.
  int32_t Take();
  void Return(std::span<const int32_t> pages);

  // The calls that follow see only the prefixes of `scope`.
  void SetScope(std::string_view scope) const {
    root_ = -2 - static_cast<int64_t>(absl::HashOf(scope) >> 2);
  }

  // How many whole pages at the start of `tokens` `Restore` would find.
  int Match(std::span<const int32_t> tokens) const;

  // `table` has the pages of a sequence, of which the first `indexed` are. This
  // extends that run over as much of `tokens` as is in indexed pages, replacing
  // or adding pages, and returns its new length.
  int Reuse(std::span<const int32_t> tokens, int indexed,
            std::vector<int32_t>& table);
  // The same if `table` has the keys and values of all of `tokens`, so that its
  // own pages can fill any gap in the index.
  int Index(std::span<const int32_t> tokens, int indexed,
            std::vector<int32_t>& table);
  // The indexed pages at the start of `tokens`, in the pool or in its slots.
  // Requires a free page for each.
  std::vector<int32_t> Restore(std::span<const int32_t> tokens);
  // Takes indexed pages that nobody shares out of the index, to be written.
  void Withdraw(std::span<const int32_t> pages);

  // Both are allowed at first. Without saving, an evicted page is lost.
  void AllowMoves(bool saving, bool restoring) {
    saving_ = saving;
    restoring_ = restoring;
  }
  // The moves since the last `Settle`.
  std::vector<PageMove> saves() const;
  const std::vector<PageMove>& restores() const { return restores_; }
  // Unless the moves were `made`, forgets all that they carried. The pages of
  // `restores` are then worthless to whoever holds them.
  void Settle(bool made);

  // Pages that a sequence holds.
  int32_t used() const {
    return static_cast<int32_t>(pages_.size() - blank_.size() - idle_.size());
  }
  int32_t free() const { return size_ - used(); }
  int32_t spill_slots() const { return spill_slots_; }

 private:
  static constexpr int32_t kNone = -1;

  // The id of the entry before, or `kNone`, and the tokens.
  using Key = std::pair<int64_t, std::array<int32_t, kPageTokens>>;
  // It has a page, a slot or both.
  struct Entry {
    // Never used again, so what follows a lost entry is merely never found.
    int64_t id = 0;
    int32_t page = kNone;
    int32_t slot = kNone;
  };
  using Node = std::pair<const Key, Entry>;

  struct Page {
    int holders = 0;
    Node* node = nullptr;
    std::list<int32_t>::iterator idle;  // If it is indexed and has no holder.
  };

  struct Slot {
    Node* node = nullptr;
    std::list<int32_t>::iterator turn;  // In `turns_`, or in `being_read_`.
    bool being_read = false;
  };

  static Key KeyOf(int64_t before, std::span<const int32_t> tokens, int page);
  // Of page `page` of `tokens`, which follows the indexed ones in `table`.
  Key KeyAfter(std::span<const int32_t> table, std::span<const int32_t> tokens,
               int page) const;
  void Evict(int32_t page);
  // Returns `kNone` if there is no slot that may be written.
  int32_t TakeSlot();
  void Forget(Node& node);

  int32_t size_;
  int32_t spill_slots_;
  bool saving_ = true;
  bool restoring_ = true;

  absl::node_hash_map<Key, Entry> index_;
  int64_t next_id_ = 0;
  mutable int64_t root_ = kNone;

  std::vector<Page> pages_;  // Those that have ever gone out.
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> blank_;
  std::list<int32_t> idle_;  // Longest idle first.

  std::vector<Slot> slots_;   // Those that have ever been written.
  std::list<int32_t> turns_;  // To be written: the empty, and then the oldest.
  std::list<int32_t> being_read_;
  std::map<int32_t, int32_t> saves_;  // The page for each slot.
  std::vector<PageMove> restores_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_PAGE_POOL_H_
