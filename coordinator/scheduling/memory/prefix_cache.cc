#include "coordinator/scheduling/memory/prefix_cache.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_set.h"

namespace amoeba {
namespace {

// A template may drop this many of a prompt's last tokens, such as an opened
// think block, when it writes the turn again.
constexpr int kUnsettledTokens = 16;
// The end of an answer, too, may come back changed.
constexpr size_t kAnswerSnapshots = 2;

}  // namespace

int PrefixCache::Reusable(LiveSequence& sequence) const {
  const SequenceRequest& request = sequence.request;
  if (!enabled_ || !request.cache_scope || !request.source.empty()) return 0;
  if (!sequence.chain) sequence.chain.emplace(*request.cache_scope);
  sequence.chain->Extend(sequence.tokens);
  return (sequence.end() - 1) / kPageTokens;
}

int PrefixCache::MatchWholeTables(LiveSequence& sequence,
                                  const PagePool& pool) const {
  int most = Reusable(sequence);
  if (sequence.request.score_prompt) {
    most = sequence.proven > 0 ? std::min(most, sequence.proven / kPageTokens)
                               : scores_.Match(sequence, most);
  }
  for (int pages = 0; pages < most; ++pages) {
    for (int group = 0; group < groups(); ++group) {
      if (layout_.groups[group].window == 0 &&
          !pool.Has({(*sequence.chain)[pages + 1], group}))
        return pages;
    }
  }
  return most;
}

bool PrefixCache::HasWindowsAndState(const PrefixChain& chain, int pages,
                                     const PagePool& pool) const {
  for (int group = 0; group < groups(); ++group) {
    const PageLayout::Group& kind = layout_.groups[group];
    for (int i = pages;
         kind.window > 0 && i > kind.FirstPage(pages * kPageTokens); --i) {
      if (!pool.Has({chain[i], group})) return false;
    }
  }
  for (int i = 0; i < layout_.state_pages; ++i) {
    if (!pool.Has({chain[pages], groups() + i})) return false;
  }
  return true;
}

int PrefixCache::Match(LiveSequence& sequence, const PagePool& pool) const {
  int pages = MatchWholeTables(sequence, pool);
  while (pages > 0 && !HasWindowsAndState(*sequence.chain, pages, pool))
    --pages;
  return pages * kPageTokens;
}

int PrefixCache::Shared(LiveSequence& sequence,
                        const LiveSequence& other) const {
  const int most = Reusable(sequence);
  if (most == 0 || !other.chain) return 0;
  const int shared =
      std::min(most, sequence.chain->SharedPages(*other.chain)) * kPageTokens;
  const SequenceRequest& request = sequence.request;
  if (!request.score_prompt || shared == 0) return shared;
  if (!other.request.score_prompt ||
      other.request.sampling.logprobs < request.sampling.logprobs)
    return 0;
  const bool scores_last_row = shared < other.prompt_length &&
                               other.tokens[shared] == sequence.tokens[shared];
  return scores_last_row ? shared : shared - kPageTokens;
}

std::vector<PageKey> PrefixCache::Keys(const LiveSequence& sequence,
                                       int pages) const {
  std::vector<PageKey> keys;
  if (pages == 0) return keys;
  const PrefixChain& chain = *sequence.chain;
  for (int i = 0; i < pages; ++i) {
    for (int group = 0; group < groups(); ++group) {
      if (i >= layout_.groups[group].FirstPage(pages * kPageTokens))
        keys.emplace_back(chain[i + 1], group);
    }
  }
  for (int i = 0; i < layout_.state_pages; ++i)
    keys.emplace_back(chain[pages], groups() + i);
  return keys;
}

void PrefixCache::Begin(LiveSequence& sequence, const PagePool& pool) const {
  if (!sequence.chain) return;
  Holding& holding = sequence.holding;
  holding.reused = holding.published = sequence.computed / kPageTokens;
  holding.branches = {
      MatchWholeTables(sequence, pool),
      (sequence.prompt_length - kUnsettledTokens) / kPageTokens};
}

void PrefixCache::PublishPages(LiveSequence& sequence, PagePool& pool) const {
  if (!sequence.chain) return;
  sequence.chain->Extend(sequence.tokens);
  Holding& holding = sequence.holding;
  for (int& i = holding.published; i < sequence.computed / kPageTokens; ++i) {
    for (int group = 0; group < groups(); ++group) {
      int32_t& page = holding.tables[group][i];
      page = pool.Publish({(*sequence.chain)[i + 1], group}, page);
    }
  }
}

void PrefixCache::PublishState(LiveSequence& sequence, int tokens,
                               std::vector<int32_t>& pages,
                               PagePool& pool) const {
  if (!sequence.chain || tokens % kPageTokens != 0) return;
  Holding& holding = sequence.holding;
  const int boundary = tokens / kPageTokens;
  const PrefixDigest& digest = (*sequence.chain)[boundary];
  // One that is there already may be another sequence's branch.
  if (!holding.branches.contains(boundary) && !pool.Has({digest, groups()})) {
    holding.snapshots.push_back(boundary);
  }
  if (holding.snapshots.size() > kAnswerSnapshots) {
    WithdrawState((*sequence.chain)[holding.snapshots.front()], pool);
    holding.snapshots.erase(holding.snapshots.begin());
  }
  for (int i = 0; i < layout_.state_pages; ++i)
    pages[i] = pool.Publish({digest, groups() + i}, pages[i]);
}

void PrefixCache::Keep(const LiveSequence& sequence, PagePool& pool) const {
  if (!sequence.chain || !pool.disk().enabled()) return;
  const Holding& holding = sequence.holding;
  std::set<int> starts = holding.branches;
  starts.insert(holding.snapshots.begin(), holding.snapshots.end());
  starts.insert(holding.published);
  std::vector<PageKey> keys;
  absl::flat_hash_set<PageKey> listed;
  for (const int pages : starts) {
    if (pages > holding.published ||
        !HasWindowsAndState(*sequence.chain, pages, pool))
      continue;
    for (const PageKey& key : Keys(sequence, pages)) {
      if (listed.insert(key).second) keys.push_back(key);
    }
  }
  pool.disk().Want(keys);
}

void PrefixCache::WithdrawState(const PrefixDigest& digest,
                                PagePool& pool) const {
  for (int i = 0; i < layout_.state_pages; ++i)
    pool.Withdraw({digest, groups() + i});
}

void PrefixCache::Withdraw(const LiveSequence& sequence, PagePool& pool) const {
  for (int i = sequence.holding.reused; i < sequence.holding.published; ++i) {
    const PrefixDigest& digest = (*sequence.chain)[i + 1];
    for (int group = 0; group < groups(); ++group)
      pool.Withdraw({digest, group});
    WithdrawState(digest, pool);
  }
}

}  // namespace amoeba
