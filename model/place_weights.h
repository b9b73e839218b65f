#ifndef AMOEBA_MODEL_PLACE_WEIGHTS_H_
#define AMOEBA_MODEL_PLACE_WEIGHTS_H_

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "model/families/family.h"
#include "model/model_spec.h"
#include "model/tensor_table.h"

namespace amoeba {

// What a checkpoint calls its tensors.
struct TensorNames {
  std::string embedding;
  std::string final_norm;
  std::string head;
  // The rest follow this, the layer's number and a dot.
  std::string layers;
  std::string_view attention_norm;
  std::string_view query;
  std::string_view key;
  std::string_view value;
  std::string_view output;
  std::string_view query_norm;
  std::string_view key_norm;
  std::string_view ffn_norm;
  MoeNames dense;                    // With no router.
  std::span<const MoeNames> routed;  // Each layer may use any of them.
};

// Gives every weight of a family's outline its type and place, and fills in
// `spec.files`. A stored head is used even if the outline ties it to the
// embedding, as transformers does.
absl::Status PlaceWeights(const TensorNames& names, TensorTable& tensors,
                          ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_PLACE_WEIGHTS_H_
