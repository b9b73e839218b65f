#ifndef AMOEBA_COORDINATOR_ANTHROPIC_MESSAGE_WRITER_H_
#define AMOEBA_COORDINATOR_ANTHROPIC_MESSAGE_WRITER_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "coordinator/api/call.h"

namespace amoeba {

// `model` outlives the result.
std::unique_ptr<ReplyWriter> MakeMessageWriter(const ServedModel& model);

std::string AnthropicErrorJson(const absl::Status& status);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_ANTHROPIC_MESSAGE_WRITER_H_
