#ifndef AMOEBA_MODEL_SAFETENSORS_H_
#define AMOEBA_MODEL_SAFETENSORS_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "model/tensor_table.h"

namespace amoeba {

// Reads the headers of model.safetensors in `folder`, or else those of the
// shards that model.safetensors.index.json lists.
absl::StatusOr<TensorTable> ReadSafetensors(
    const std::filesystem::path& folder);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SAFETENSORS_H_
