#include "coordinator/scheduling/memory/score_cache.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "base/tensor.h"

namespace amoeba {
namespace {

// Of an entry and of each allocation.
constexpr int64_t kOverheadBytes = 24;

int Alternatives(const LiveSequence& sequence) {
  return sequence.request.sampling.logprobs.value_or(0);
}

}  // namespace

int64_t ScoreCache::Entry::bytes() const {
  return kPageTokens * (kOverheadBytes + int64_t{sizeof(SampledToken)} +
                        alternatives * int64_t{sizeof(TokenLogprob)});
}

ScoreCache::Key ScoreCache::KeyOf(const LiveSequence& sequence, int page) {
  const int next = (page + 1) * kPageTokens;
  return {(*sequence.chain)[page + 1], sequence.tokens[next]};
}

void ScoreCache::Record(LiveSequence& sequence, int chunk_end,
                        std::span<const SampledToken> samples) {
  if (!sequence.request.score_prompt || !sequence.chain) return;
  const int first = std::max(sequence.computed, sequence.proven);
  for (int row = first; row < std::min(chunk_end, sequence.prompt_length - 1);
       ++row) {
    const SampledToken& score = samples[row - first];
    if (score.token == SampledToken::kNotFinite) return;
    sequence.page_scores.push_back(score);
    if ((row + 1) % kPageTokens != 0) continue;
    Add({KeyOf(sequence, row / kPageTokens),
         std::make_shared<const std::vector<SampledToken>>(
             std::exchange(sequence.page_scores, {})),
         Alternatives(sequence)});
  }
}

int ScoreCache::Match(const LiveSequence& sequence, int pages) const {
  for (int page = 0; page < pages; ++page) {
    const auto found = index_.find(KeyOf(sequence, page));
    if (found == index_.end() ||
        found->second->alternatives < Alternatives(sequence))
      return page;
  }
  return pages;
}

PageScores ScoreCache::Use(const LiveSequence& sequence, int page) {
  const auto entry = index_.at(KeyOf(sequence, page));
  entries_.splice(entries_.end(), entries_, entry);
  return entry->scores;
}

void ScoreCache::Add(Entry entry) {
  if (const auto found = index_.find(entry.key); found != index_.end()) {
    if (found->second->alternatives >= entry.alternatives) return;
    Remove(found->second);
  }
  bytes_ += entry.bytes();
  const auto added = entries_.insert(entries_.end(), std::move(entry));
  index_[added->key] = added;
  while (bytes_ > kMaxBytes) Remove(entries_.begin());
}

void ScoreCache::Remove(std::list<Entry>::iterator entry) {
  bytes_ -= entry->bytes();
  index_.erase(entry->key);
  entries_.erase(entry);
}

}  // namespace amoeba
