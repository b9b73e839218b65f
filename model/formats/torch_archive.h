#ifndef AMOEBA_MODEL_FORMATS_TORCH_ARCHIVE_H_
#define AMOEBA_MODEL_FORMATS_TORCH_ARCHIVE_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "model/formats/stored_tensor.h"

namespace amoeba {

// Finds the tensors in a zip archive that torch.save wrote. Its entries are not
// compressed, so the tensors can be read where they lie.
absl::StatusOr<TensorFile> ReadTorchArchive(const std::filesystem::path& path);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_TORCH_ARCHIVE_H_
