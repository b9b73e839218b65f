#ifndef AMOEBA_COORDINATOR_OPENAI_RESPONSE_WRITER_H_
#define AMOEBA_COORDINATOR_OPENAI_RESPONSE_WRITER_H_

#include <map>
#include <memory>
#include <string>

#include "base/json.h"
#include "coordinator/api/call.h"

namespace amoeba {

// A tool as the Responses API has it, where that is not how the model sees it.
struct ResponseTool {
  std::string name;
  std::string space;       // Its namespace. May be empty.
  bool is_custom = false;  // The model sees a function of one text, `input`.
};
using ResponseTools =
    std::map<std::string, ResponseTool>;  // By the model's name.

// `settings` are the members that a response repeats from its request.
std::unique_ptr<ReplyWriter> MakeResponseWriter(const ServedModel& model,
                                                OrderedJson settings,
                                                ResponseTools tools);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_OPENAI_RESPONSE_WRITER_H_
