#ifndef AMOEBA_MODEL_FORMATS_SAFETENSORS_H_
#define AMOEBA_MODEL_FORMATS_SAFETENSORS_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "model/formats/stored_tensor.h"

namespace amoeba {

// Reads the header of one safetensors file.
absl::StatusOr<TensorFile> ReadSafetensors(const std::filesystem::path& path);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_SAFETENSORS_H_
