#ifndef AMOEBA_COORDINATOR_SCHEDULING_MEMORY_PREFIX_CHAIN_H_
#define AMOEBA_COORDINATOR_SCHEDULING_MEMORY_PREFIX_CHAIN_H_

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace amoeba {

// A SHA-256, so that no client can make two prefixes share one.
using PrefixDigest = std::array<uint8_t, 32>;

// Names each prefix of one sequence that is a whole number of pages. Chains of
// different scopes have no name in common.
class PrefixChain {
 public:
  explicit PrefixChain(std::string_view scope);

  // The `tokens` of each call start with those of the call before.
  void Extend(std::span<const int32_t> tokens);

  int pages() const { return static_cast<int>(digests_.size()) - 1; }
  // Of the first `pages` pages, which may be none.
  const PrefixDigest& operator[](int pages) const { return digests_[pages]; }
  int SharedPages(const PrefixChain& other) const;

 private:
  std::vector<PrefixDigest> digests_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_MEMORY_PREFIX_CHAIN_H_
