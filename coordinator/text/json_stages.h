#ifndef AMOEBA_COORDINATOR_TEXT_JSON_STAGES_H_
#define AMOEBA_COORDINATOR_TEXT_JSON_STAGES_H_

#include "coordinator/text/json_view.h"
#include "coordinator/text/pipeline.h"

namespace amoeba {

// Adds the normalizer, pre-tokenizer, post-processor and decoder that the
// `root` of a tokenizer.json describes. Refuses an unknown one by its name.
void ReadJsonStages(JsonView root, Pipeline& pipeline);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_JSON_STAGES_H_
