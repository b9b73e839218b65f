#ifndef AMOEBA_CACHE_TIERS_WARM_START_H_
#define AMOEBA_CACHE_TIERS_WARM_START_H_

#include <filesystem>
#include <thread>

#include "absl/time/time.h"
#include "cache/tiers/expert_cache.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// Carries a cache's hot set from one run to the next, in a file for each rank.
// Trouble with that file is logged, and stops nothing. Only for the thread that
// drives the cache.
class WarmStart {
 public:
  // `spec` and `cache` outlive it.
  WarmStart(const ModelSpec& spec, ExpertCache& cache,
            std::filesystem::path folder,
            absl::Duration period = absl::Seconds(30));
  // Saves, unless no step has run since it last did.
  ~WarmStart();

  // Comes before each `SetShard`. The first call warms the cache.
  void SetRank(int rank, int ranks);
  // Saves once a period, on another thread.
  void AfterStep();

 private:
  void Save();

  const ModelSpec& spec_;
  ExpertCache& cache_;
  const std::filesystem::path folder_;
  const absl::Duration period_;
  std::filesystem::path path_;
  absl::Time due_;
  bool changed_ = false;
  bool failing_ = false;  // Only for `saver_`.
  std::jthread saver_;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_TIERS_WARM_START_H_
