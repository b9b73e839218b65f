#ifndef AMOEBA_CACHE_STORE_STORE_MATCHER_H_
#define AMOEBA_CACHE_STORE_STORE_MATCHER_H_

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cache/store/source_sums.h"
#include "cache/store/stamped_model.h"
#include "model/checkpoint/store_manifest.h"

namespace amoeba {

// Finds the store of a checkpoint in an offload folder, by every weight. Not
// thread-safe.
//
// The first store with a fingerprint is named by that alone, and any others by
// their digests too. A store that was written from files with the source's
// stamp is the source's. For any other, the digests decide.
class StoreMatcher {
 public:
  struct Store {
    std::filesystem::path path;
    StoreManifest manifest;
  };

  // `source` and `options` outlive it.
  StoreMatcher(const StampedModel& source, std::filesystem::path offload_dir,
               const StoreOptions& options);

  std::filesystem::path first_place() const { return offload_dir_ / name_; }
  // Where the store goes if the first place is taken.
  absl::StatusOr<std::filesystem::path> SecondPlace();

  // The finished stores with the source's fingerprint and precision.
  std::vector<Store> ListCandidates() const;
  // The one of them that holds the source's weights. It may be damaged.
  absl::StatusOr<std::optional<Store>> Find();

  // Whether `path` is a finished store with this fingerprint, but of weights
  // that differ from the source's.
  absl::StatusOr<bool> HoldsOtherWeights(const std::filesystem::path& path);
  // Whether the checksums in `store` are known to be those of the source's
  // weights, as far as they were written.
  absl::StatusOr<bool> HasSumsOfSource(const Store& store);

 private:
  std::optional<Store> ReadCandidate(const std::filesystem::path& path) const;
  // Whether the source was what `store` was written from, if that can be told.
  absl::StatusOr<std::optional<bool>> IsOfSource(const Store& store);
  // What a store of the source has: see `StoreManifest::source_digest`.
  absl::StatusOr<std::string> SourceDigest(bool fitted);

  const StampedModel& source_;
  const std::filesystem::path offload_dir_;
  const StoreOptions& options_;
  const std::string name_;
  std::map<int, std::string> digests_;  // By bits, once they were needed.
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_STORE_STORE_MATCHER_H_
