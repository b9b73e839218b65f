#ifndef AMOEBA_MODEL_FORMATS_QUANTIZATION_H_
#define AMOEBA_MODEL_FORMATS_QUANTIZATION_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "model/formats/tensor_table.h"

namespace amoeba {

struct Quantization {
  std::string method;  // "fp8", "mxfp4" or nothing.
  ScaleBlock fp8_block;
};

// What a Hugging Face folder says of its weights, in `config`, which is its
// config.json, or in a quantiser's own file. Fails, naming the scheme, if that
// is not supported.
absl::StatusOr<Quantization> ReadQuantization(
    const std::filesystem::path& folder, const Json& config);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_QUANTIZATION_H_
