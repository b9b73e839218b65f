#ifndef AMOEBA_MODEL_CHECKPOINT_STORE_MANIFEST_H_
#define AMOEBA_MODEL_CHECKPOINT_STORE_MANIFEST_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/formats/stored_tensor.h"

namespace amoeba {

// What makes a folder a store. It is written first, and again last.
struct StoreManifest {
  std::string source;  // Its fingerprint.
  int bits = 0;
  int version = 1;    // See `StoreVersion`.
  int64_t bytes = 0;  // Of the whole store, but for this file.
  // The checksums of the copies of the source's settings, by name.
  std::map<std::string, uint64_t> files;
  // The source's. They tell a family which parts the model has, and their
  // types.
  std::vector<StoredTensor> tensors;
  // `Fingerprint` of the weights as they are stored. Empty while unfinished.
  std::string seal;

  // The rest may be absent from the file.
  std::string name;  // What the user called the source.
  // That of the source's files, if every checksum so far is known to be theirs.
  std::string stamp;
  std::string digest;  // `DigestOfStore`, once it is finished.
  // Only if it is fitted, and so too slow to make again for a comparison: the
  // digest of the source's own weights.
  std::string source_digest;
  std::string calibration;  // The checksum of the text, if there was one.

  bool fitted() const { return version >= 2; }  // See `IsFitted`.
};

bool IsStore(const std::filesystem::path& path);

// Fails with `kUnimplemented` if, and only if, it has another version.
absl::StatusOr<StoreManifest> ReadManifest(const std::filesystem::path& store);
absl::Status WriteManifest(const std::filesystem::path& store,
                           const StoreManifest& manifest);

// The checksum of each matrix of a store. Errors name the file.
absl::StatusOr<std::vector<uint64_t>> ReadStoreSums(
    const std::filesystem::path& store);
// Stands for every weight, since no matrix is used without its checksum.
absl::StatusOr<std::string> DigestOfStore(const std::filesystem::path& store);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_CHECKPOINT_STORE_MANIFEST_H_
