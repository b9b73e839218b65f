#ifndef AMOEBA_MODEL_CHECKPOINT_HF_CHECKPOINT_H_
#define AMOEBA_MODEL_CHECKPOINT_HF_CHECKPOINT_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "model/families/family.h"
#include "model/formats/quantization.h"
#include "model/formats/tensor_table.h"
#include "model/spec/model_spec.h"

namespace amoeba {

struct HfOutline {
  const Family* family = nullptr;
  ModelSpec spec;  // Its weights have rows and columns, but no type or place.
  // What the config says of the weights, or nothing. Their files decide.
  std::string dtype;
  Quantization quantization;
  int prediction_layers = 0;  // Stored after those of `spec`.
};

// Reads config.json, and generation_config.json if there is one. Needs no
// weights.
absl::StatusOr<HfOutline> ReadHfOutline(const std::filesystem::path& folder);

// Gives the weights of an outline their types and places.
absl::StatusOr<ModelSpec> PlaceHfOutline(HfOutline outline,
                                         TensorTable& tensors);

// Describes a Hugging Face folder, leaving out the fingerprint.
absl::StatusOr<ModelSpec> LoadHfCheckpoint(const std::filesystem::path& folder);
// The same for its first MTP layer.
absl::StatusOr<ModelSpec> LoadHfPredictor(const std::filesystem::path& folder);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_CHECKPOINT_HF_CHECKPOINT_H_
