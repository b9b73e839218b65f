#ifndef AMOEBA_COORDINATOR_TEXT_STAGES_UNIGRAM_H_
#define AMOEBA_COORDINATOR_TEXT_STAGES_UNIGRAM_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "coordinator/text/stages/stages.h"
#include "coordinator/text/stages/vocabulary.h"

namespace amoeba {

// Cuts a word into the pieces whose `scores`, one for each id, have the highest
// sum. A run of characters outside the vocabulary becomes byte pieces if
// `byte_fallback`, or else one `unknown`, or else an error.
WordModel UnigramModel(std::shared_ptr<const Vocabulary> vocabulary,
                       std::vector<double> scores,
                       std::optional<int32_t> unknown, bool byte_fallback);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_STAGES_UNIGRAM_H_
