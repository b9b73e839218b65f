// What Switch Transformers shares with T5, which is its dense form.
#ifndef AMOEBA_MODEL_FAMILIES_T5_H_
#define AMOEBA_MODEL_FAMILIES_T5_H_

#include <string_view>

#include "model/families/common/placer.h"
#include "model/formats/settings.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// Its FFNs are dense and have no gates.
ModelSpec T5FromConfig(Settings& config, std::string_view default_activation);

// `ffn_module` is what the checkpoint calls an FFN, with a final dot.
void PlaceT5(const Placer& place, std::string_view ffn_module, ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_T5_H_
