// The routes of the OpenAI API, and Amoeba's own. Each only translates: from
// the body to what the engine takes, and from what the engine gives to JSON.
#ifndef AMOEBA_COORDINATOR_OPENAI_ROUTES_H_
#define AMOEBA_COORDINATOR_OPENAI_ROUTES_H_

#include <string>

#include "absl/status/statusor.h"
#include "coordinator/api/call.h"
#include "coordinator/api/request_body.h"

namespace amoeba {

// The results need `model`, but no longer `body`.
absl::StatusOr<GenerationCall> ReadCompletion(RequestBody& body,
                                              const ServedModel& model);
absl::StatusOr<GenerationCall> ReadChatCompletion(RequestBody& body,
                                                  const ServedModel& model);
absl::StatusOr<GenerationCall> ReadResponse(RequestBody& body,
                                            const ServedModel& model);
absl::StatusOr<GenerationCall> ReadGenerate(RequestBody& body,
                                            const ServedModel& model);

absl::StatusOr<std::string> AnswerTokenize(RequestBody& body,
                                           const ServedModel& model);
absl::StatusOr<std::string> AnswerDetokenize(RequestBody& body,
                                             const ServedModel& model);
std::string TokenizerJson(const ServedModel& model);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_OPENAI_ROUTES_H_
