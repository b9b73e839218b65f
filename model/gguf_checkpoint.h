#ifndef AMOEBA_MODEL_GGUF_CHECKPOINT_H_
#define AMOEBA_MODEL_GGUF_CHECKPOINT_H_

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/gguf_file.h"
#include "model/model_spec.h"
#include "model/tensor_table.h"

namespace amoeba {

// Llama 3's stretching of rope is stored as a divisor for each frequency.
inline constexpr std::string_view kRopeDivisors = "rope_freqs.weight";

// Describes a GGUF file, or a split one by its first part, leaving out the
// fingerprint.
absl::StatusOr<ModelSpec> LoadGgufCheckpoint(const std::filesystem::path& path);

// Its two halves. Of the tensors' values, they read only `kRopeDivisors`.
absl::StatusOr<TensorTable> ReadGgufTensors(const GgufFile& first);
absl::StatusOr<ModelSpec> DescribeGguf(const GgufFile& file,
                                       TensorTable& tensors);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_GGUF_CHECKPOINT_H_
