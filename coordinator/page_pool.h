#ifndef AMOEBA_COORDINATOR_PAGE_POOL_H_
#define AMOEBA_COORDINATOR_PAGE_POOL_H_

#include <array>
#include <cstdint>
#include <functional>
#include <list>
#include <optional>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/tensor.h"

namespace amoeba {

// The ids of one worker's KV pages, and an index of the prefixes that they
// hold. Not thread-safe.
//
// A full page can be indexed by its tokens and the page before it. From then on
// it is never written, any number of sequences may hold it, and it outlasts
// them until the pool has no blank page left. Whoever holds an indexed page
// holds those before it and returns them after it, so they are evicted later.
//
// The lowest blank id goes out first, so pages that were never needed never
// become resident.
class PagePool {
 public:
  explicit PagePool(int32_t size) : size_(size) {}

  // Requires a free page.
  int32_t Take();
  void Return(std::span<const int32_t> pages);

  // How many whole pages at the start of `tokens` are indexed.
  int Match(std::span<const int32_t> tokens) const;

  // `table` has the pages of a sequence, of which the first `indexed` are. This
  // extends that run over as much of `tokens` as the index has, replacing or
  // adding pages, and returns its new length.
  int Reuse(std::span<const int32_t> tokens, int indexed,
            std::vector<int32_t>& table);
  // The same if `table` has the keys and values of all of `tokens`, so that its
  // own pages can fill any gap in the index.
  int Index(std::span<const int32_t> tokens, int indexed,
            std::vector<int32_t>& table);

  // Pages that a sequence holds.
  int32_t used() const {
    return static_cast<int32_t>(pages_.size() - blank_.size() - idle_.size());
  }
  int32_t free() const { return size_ - used(); }

 private:
  // The page before, and the tokens.
  using Key = std::pair<int32_t, std::array<int32_t, kPageTokens>>;
  static constexpr int32_t kStart = -1;

  struct Page {
    int holders = 0;
    std::optional<Key> key;
    std::list<int32_t>::iterator idle;  // If it is indexed and has no holder.
  };

  static Key KeyOf(int32_t before, std::span<const int32_t> tokens, int page);

  int32_t size_;
  std::vector<Page> pages_;  // Those that have ever gone out.
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> blank_;
  std::list<int32_t> idle_;  // Longest idle first.
  absl::flat_hash_map<Key, int32_t> index_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PAGE_POOL_H_
