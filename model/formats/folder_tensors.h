// The weight files of a Hugging Face folder.
#ifndef AMOEBA_MODEL_FORMATS_FOLDER_TENSORS_H_
#define AMOEBA_MODEL_FORMATS_FOLDER_TENSORS_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "model/formats/tensor_table.h"

namespace amoeba {

// Reads the headers of model.safetensors or else of pytorch_model.bin, or those
// of the shards that the index of either lists.
absl::StatusOr<TensorTable> ReadFolderTensors(
    const std::filesystem::path& folder, QuantLayout layout);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_FOLDER_TENSORS_H_
