#ifndef AMOEBA_COORDINATOR_ANTHROPIC_MESSAGES_H_
#define AMOEBA_COORDINATOR_ANTHROPIC_MESSAGES_H_

#include <string>

#include "absl/status/statusor.h"
#include "coordinator/api/call.h"
#include "coordinator/api/request_body.h"

namespace amoeba {

// POST /v1/messages. The result needs `model`, but no longer `body`.
absl::StatusOr<GenerationCall> ReadMessages(RequestBody& body,
                                            const ServedModel& model);
// POST /v1/messages/count_tokens.
absl::StatusOr<std::string> AnswerCountTokens(RequestBody& body,
                                              const ServedModel& model);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_ANTHROPIC_MESSAGES_H_
