#include "cache/store/store_matcher.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "model/checkpoint/store_layout.h"
#include "model/checkpoint/weights_id.h"

namespace amoeba {

namespace fs = std::filesystem;

StoreMatcher::StoreMatcher(const StampedModel& source, fs::path offload_dir,
                           const StoreOptions& options)
    : source_(source),
      offload_dir_(std::move(offload_dir)),
      options_(options),
      name_(StoreName(source.id().fingerprint, options.bits)) {}

absl::StatusOr<fs::path> StoreMatcher::SecondPlace() {
  ABSL_ASSIGN_OR_RETURN(const std::string digest,
                        SourceDigest(IsFitted(options_.bits)));
  return offload_dir_ / absl::StrCat(name_, ".", digest);
}

std::vector<StoreMatcher::Store> StoreMatcher::ListCandidates() const {
  std::vector<fs::path> paths = {first_place()};
  std::error_code error;
  for (fs::directory_iterator entry(offload_dir_, error), end; entry != end;
       entry.increment(error)) {
    if (entry->path().filename().native().starts_with(name_ + ".")) {
      paths.push_back(entry->path());
    }
  }
  std::ranges::sort(paths);
  std::vector<Store> stores;
  for (const fs::path& path : paths) {
    if (std::optional<Store> store = ReadCandidate(path)) {
      stores.push_back(*std::move(store));
    }
  }
  return stores;
}

absl::StatusOr<std::optional<StoreMatcher::Store>> StoreMatcher::Find() {
  std::vector<Store> stores = ListCandidates();
  // Those first that need no digest.
  std::ranges::stable_partition(stores, [&](const Store& store) {
    return store.manifest.stamp == source_.id().stamp;
  });
  for (Store& store : stores) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<bool> ours, IsOfSource(store));
    if (ours.value_or(false)) return std::move(store);
  }
  return std::nullopt;
}

absl::StatusOr<bool> StoreMatcher::HoldsOtherWeights(const fs::path& path) {
  const std::optional<Store> store = ReadCandidate(path);
  if (!store) return false;
  ABSL_ASSIGN_OR_RETURN(const std::optional<bool> ours, IsOfSource(*store));
  return !ours.value_or(true);
}

absl::StatusOr<bool> StoreMatcher::HasSumsOfSource(const Store& store) {
  const StoreManifest& manifest = store.manifest;
  if (manifest.seal.empty()) return manifest.stamp == source_.id().stamp;
  ABSL_ASSIGN_OR_RETURN(const std::optional<bool> ours, IsOfSource(store));
  return ours.value_or(false) &&
         (manifest.digest.empty() ||
          manifest.digest == DigestOfStore(store.path).value_or(""));
}

std::optional<StoreMatcher::Store> StoreMatcher::ReadCandidate(
    const fs::path& path) const {
  absl::StatusOr<StoreManifest> manifest = ReadManifest(path);
  if (!manifest.ok() || manifest->seal.empty() ||
      StoreName(manifest->source, manifest->bits) != name_) {
    return std::nullopt;
  }
  return Store{path, *std::move(manifest)};
}

absl::StatusOr<std::optional<bool>> StoreMatcher::IsOfSource(
    const Store& store) {
  const StoreManifest& manifest = store.manifest;
  if (manifest.stamp == source_.id().stamp) return std::optional(true);
  const std::string stored = manifest.fitted() ? manifest.source_digest
                             : manifest.digest.empty()
                                 ? DigestOfStore(store.path).value_or("")
                                 : manifest.digest;
  if (stored.empty()) return std::optional<bool>();
  ABSL_ASSIGN_OR_RETURN(const std::string digest,
                        SourceDigest(manifest.fitted()));
  return std::optional(stored == digest);
}

absl::StatusOr<std::string> StoreMatcher::SourceDigest(bool fitted) {
  StoreOptions how = options_;
  if (fitted) how.bits = 0;
  std::string& digest = digests_[how.bits];
  if (digest.empty()) {
    ABSL_ASSIGN_OR_RETURN(digest, source_.Digest(how, offload_dir_));
  }
  return digest;
}

}  // namespace amoeba
