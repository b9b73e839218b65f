#ifndef AMOEBA_MODEL_CHECKPOINT_GGUF_CHECKPOINT_H_
#define AMOEBA_MODEL_CHECKPOINT_GGUF_CHECKPOINT_H_

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/formats/gguf_file.h"
#include "model/formats/tensor_table.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// Llama 3's stretching of rope, and others, are stored as a divisor for each
// frequency.
inline constexpr std::string_view kRopeDivisors[] = {
    "rope_freqs.weight", "rope_factors_short.weight"};

// Describes a GGUF file, or a split one by its first part, leaving out the
// fingerprint.
absl::StatusOr<ModelSpec> LoadGgufCheckpoint(const std::filesystem::path& path);
// The same for its first MTP layer, which may be all that the file has.
absl::StatusOr<ModelSpec> LoadGgufPredictor(const std::filesystem::path& path);

// The same from the headers alone, which may be all that has been downloaded.
// The result has no files, so it can be measured but not loaded.
absl::StatusOr<ModelSpec> SpecOfGgufHeaders(const std::filesystem::path& path);

// The two halves of those. Of the tensors' values, they read only
// `kRopeDivisors`.
absl::StatusOr<TensorTable> ReadGgufTensors(const GgufFile& first,
                                            bool only_headers = false);
absl::StatusOr<ModelSpec> DescribeGguf(const GgufFile& file,
                                       TensorTable& tensors,
                                       bool only_headers = false);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_CHECKPOINT_GGUF_CHECKPOINT_H_
