#ifndef AMOEBA_COORDINATOR_SCHEDULING_MEMORY_SCORE_CACHE_H_
#define AMOEBA_COORDINATOR_SCHEDULING_MEMORY_SCORE_CACHE_H_

#include <cstdint>
#include <list>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "coordinator/scheduling/live_sequence.h"

namespace amoeba {

// The scores of prompts' latest pages. A prompt that is to be scored can skip
// only the rows whose scores are here. Not thread-safe.
class ScoreCache {
 public:
  static constexpr int64_t kMaxBytes = 4 << 20;

  // Takes the samples of a chunk that has just run, before `Advance` does.
  void Record(LiveSequence& sequence, int chunk_end,
              std::span<const SampledToken> samples);

  // For how many of its first `pages` it has enough alternatives.
  int Match(const LiveSequence& sequence, int pages) const;
  // Of one of those.
  PageScores Use(const LiveSequence& sequence, int page);

 private:
  // A page's last row scores the token after the page.
  using Key = std::pair<PrefixDigest, int32_t>;

  struct Entry {
    Key key;
    PageScores scores;
    int alternatives = 0;

    int64_t bytes() const;
  };

  static Key KeyOf(const LiveSequence& sequence, int page);
  void Add(Entry entry);
  void Remove(std::list<Entry>::iterator entry);

  std::list<Entry> entries_;  // Longest unused first.
  absl::flat_hash_map<Key, std::list<Entry>::iterator> index_;
  int64_t bytes_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_SCHEDULING_MEMORY_SCORE_CACHE_H_
