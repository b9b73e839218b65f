#ifndef AMOEBA_COORDINATOR_SCHEDULING_MEMORY_PREFIX_CACHE_H_
#define AMOEBA_COORDINATOR_SCHEDULING_MEMORY_PREFIX_CACHE_H_

#include <cstdint>
#include <vector>

#include "coordinator/scheduling/live_sequence.h"
#include "coordinator/scheduling/memory/page_pool.h"
#include "coordinator/scheduling/memory/score_cache.h"
#include "model/spec/page_layout.h"

namespace amoeba {

// The rules by which sequences of one scope share what they have computed,
// through their home's pool.
//
// A sequence can start at any page boundary for which the pool has all that its
// next row needs: every page before it, or in a sliding window only the latest,
// and a snapshot of any recurrent state. Snapshots are large, so they are kept
// only at branches, and at the latest boundaries of an answer. A branch is near
// the end of a prompt, where a chat's next turn starts to differ, or wherever a
// sequence was seen to leave another's tokens.
class PrefixCache {
 public:
  // `layout` and `scores` outlive it.
  PrefixCache(const PageLayout& layout, const ScoreCache& scores, bool enabled)
      : layout_(layout), scores_(scores), enabled_(enabled) {}

  // How many tokens of a waiting sequence `pool` would save it.
  int Match(LiveSequence& sequence, const PagePool& pool) const;
  // How many it could take from `other`, once that has computed them.
  int Shared(LiveSequence& sequence, const LiveSequence& other) const;
  // What it needs to start after `pages`: by page and group, and then the
  // state.
  std::vector<PageKey> Keys(const LiveSequence& sequence, int pages) const;

  // Chooses the branches of a sequence that has just been admitted.
  void Begin(LiveSequence& sequence, const PagePool& pool) const;
  // Offers the whole pages that it has computed. It may get equal ones for
  // them.
  void PublishPages(LiveSequence& sequence, PagePool& pool) const;
  // The same for its state after `tokens`, if that is worth keeping.
  void PublishState(LiveSequence& sequence, int tokens,
                    std::vector<int32_t>& pages, PagePool& pool) const;
  // Asks for what later sequences could start from to go to the disk.
  void Keep(const LiveSequence& sequence, PagePool& pool) const;
  // Takes back all that it has offered. A NaN may have spread to earlier rows
  // of its chunk.
  void Withdraw(const LiveSequence& sequence, PagePool& pool) const;

 private:
  int groups() const { return static_cast<int>(layout_.groups.size()); }
  // The pages whose rows it need not run itself. Makes its chain, if it shares.
  int Reusable(LiveSequence& sequence) const;
  // How many of those `pool` has in every group that has no window, and whose
  // scores are known if it needs them.
  int MatchWholeTables(LiveSequence& sequence, const PagePool& pool) const;
  bool HasWindowsAndState(const PrefixChain& chain, int pages,
                          const PagePool& pool) const;
  void WithdrawState(const PrefixDigest& digest, PagePool& pool) const;

  const PageLayout& layout_;
  const ScoreCache& scores_;
  const bool enabled_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_MEMORY_PREFIX_CACHE_H_
