#ifndef AMOEBA_COORDINATOR_SCHEDULING_MEMORY_DISK_INDEX_H_
#define AMOEBA_COORDINATOR_SCHEDULING_MEMORY_DISK_INDEX_H_

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "coordinator/scheduling/memory/prefix_chain.h"
#include "model/protocol/step_plan.h"

namespace amoeba {

// What a page holds: one of the parts of what is kept at the end of a prefix.
using PageKey = std::pair<PrefixDigest, int32_t>;

std::string NameOf(const PageKey& key);

// The pages that one worker is believed to have on disk, and those that it is
// yet to put there. Not thread-safe.
//
// The worker evicts files without saying so, as do others that share its
// folder. A load that fails corrects the belief.
class DiskIndex {
 public:
  DiskIndex() = default;
  // See `Loaded`.
  DiskIndex(int32_t capacity, std::span<const std::string> names);

  bool enabled() const { return capacity_ > 0; }
  bool Has(const PageKey& key) const { return kept_.contains(key); }
  void Forget(const PageKey& key) { kept_.erase(key); }

  // Each of `keys` is of use only with those before it.
  void Want(std::span<const PageKey> keys);
  // The next part of that, or `all`. `page_of` may give `NamedPage::kNoPage`.
  std::vector<NamedPage> TakeWanted(
      bool all, absl::FunctionRef<int32_t(const PageKey&)> page_of);

 private:
  void Add(const PageKey& key);

  int32_t capacity_ = 0;
  absl::flat_hash_set<PageKey> kept_;
  std::deque<PageKey> arrivals_;  // Oldest first. It has all of `kept_`.
  std::deque<PageKey> wanted_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_MEMORY_DISK_INDEX_H_
