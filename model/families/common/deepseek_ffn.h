#ifndef AMOEBA_MODEL_FAMILIES_COMMON_DEEPSEEK_FFN_H_
#define AMOEBA_MODEL_FAMILIES_COMMON_DEEPSEEK_FFN_H_

#include <string_view>

#include "model/formats/settings.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// What a family's code assumes for keys that its config leaves out or sets to
// null.
struct DeepseekDefaults {
  std::string_view scoring = "softmax";
  std::string_view method = "greedy";
  double scale = 1;
  int dense_layers = 0;
};

// The FFNs of the DeepSeek models and of those that copy them: first dense
// ones, and then many narrow experts beside shared ones.
void SetDeepseekFfns(Settings& config, const DeepseekDefaults& defaults,
                     ModelSpec& spec);

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FAMILIES_COMMON_DEEPSEEK_FFN_H_
