#include "coordinator/scheduling/memory/disk_index.h"

#include <algorithm>
#include <cstring>

namespace amoeba {
namespace {

static_assert(sizeof(PrefixDigest) + sizeof(int32_t) == NamedPage::kNameBytes);

// Between two steps, so that a long prompt's pages hold up no stream for long.
constexpr int64_t kUsualWrites = 16;
constexpr int64_t kStepsToCatchUp = 8;

}  // namespace

std::string NameOf(const PageKey& key) {
  std::string name(key.first.begin(), key.first.end());
  return name.append(reinterpret_cast<const char*>(&key.second),
                     sizeof key.second);
}

DiskIndex::DiskIndex(int32_t capacity, std::span<const std::string> names)
    : capacity_(capacity) {
  for (const std::string& name : names) {
    if (name.size() != NamedPage::kNameBytes) continue;
    PageKey key;
    std::copy_n(name.begin(), key.first.size(), key.first.begin());
    std::memcpy(&key.second, &name[key.first.size()], sizeof key.second);
    Add(key);
  }
}

void DiskIndex::Add(const PageKey& key) {
  if (!kept_.insert(key).second) return;
  arrivals_.push_back(key);
  if (std::ssize(arrivals_) <= capacity_) return;
  kept_.erase(arrivals_.front());
  arrivals_.pop_front();
}

// Backwards, so that the disk gives up the end of a prefix before its start.
void DiskIndex::Want(std::span<const PageKey> keys) {
  wanted_.insert(wanted_.end(), keys.rbegin(), keys.rend());
  while (std::ssize(wanted_) > capacity_) wanted_.pop_front();
}

std::vector<NamedPage> DiskIndex::TakeWanted(
    bool all, absl::FunctionRef<int32_t(const PageKey&)> page_of) {
  std::vector<NamedPage> pages;
  for (int64_t writes =
           std::max(kUsualWrites, std::ssize(wanted_) / kStepsToCatchUp);
       !wanted_.empty() && (all || writes > 0); wanted_.pop_front()) {
    const PageKey& key = wanted_.front();
    const int32_t page = page_of(key);
    pages.push_back({NameOf(key), page});
    if (page == NamedPage::kNoPage || Has(key)) continue;
    Add(key);
    --writes;
  }
  return pages;
}

}  // namespace amoeba
