// The fields that mean the same on every route.
#ifndef AMOEBA_COORDINATOR_API_COMMON_FIELDS_H_
#define AMOEBA_COORDINATOR_API_COMMON_FIELDS_H_

#include <string>
#include <vector>

#include "coordinator/api/request_body.h"
#include "coordinator/generation/generation.h"

namespace amoeba {

// A text, a list of token ids, or a list of those.
std::vector<Prompt> ReadPrompts(const Field& field);

// A string, or a list of them.
std::vector<std::string> ReadStopStrings(const Field& field);

// All but the stops and the log-probabilities, whose names differ between
// routes. `params` has the defaults, and `least_new_tokens` is the lowest limit
// that the route takes. The engine checks the ranges.
GenerationParams ReadSampling(const Field& object, GenerationParams params,
                              int least_new_tokens);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_API_COMMON_FIELDS_H_
