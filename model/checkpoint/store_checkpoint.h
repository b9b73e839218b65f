// A store is described as its source is: by the source's own settings and list
// of tensors, which it keeps. Only the places and types of its weights differ.
#ifndef AMOEBA_MODEL_CHECKPOINT_STORE_CHECKPOINT_H_
#define AMOEBA_MODEL_CHECKPOINT_STORE_CHECKPOINT_H_

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/checkpoint/store_manifest.h"
#include "model/formats/stored_tensor.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// All that a store needs of a checkpoint but its weights.
struct SourceSettings {
  std::map<std::string, std::string> files;  // Contents by relative path.
  std::vector<StoredTensor> tensors;
};

absl::StatusOr<SourceSettings> ReadSourceSettings(
    const std::filesystem::path& checkpoint);

// Describes a finished store. Checks its settings in full, but of its weights
// only their size and a sample.
absl::StatusOr<ModelSpec> LoadStore(const std::filesystem::path& store);
// For a caller that has read its manifest already.
absl::StatusOr<ModelSpec> LoadStore(const std::filesystem::path& store,
                                    const StoreManifest& manifest);

absl::Status DamagedStore(const std::filesystem::path& store,
                          std::string_view cause);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_CHECKPOINT_STORE_CHECKPOINT_H_
