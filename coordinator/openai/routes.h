// The routes with a JSON body. Each only translates: from the body to what the
// engine takes, and from what the engine gives to JSON.
#ifndef AMOEBA_COORDINATOR_OPENAI_ROUTES_H_
#define AMOEBA_COORDINATOR_OPENAI_ROUTES_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/generation/generation.h"
#include "coordinator/openai/conversation.h"
#include "coordinator/openai/request_body.h"
#include "coordinator/serving/engine.h"

namespace amoeba {

struct ServedModel {
  const Engine& engine;
  std::string name;
  std::string alias;    // May be empty.
  int64_t created = 0;  // Unix time.
  ChatDialects dialects;
};

// Writes one request's results as JSON: either as events, or whole.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  virtual std::string Event(const Generation& part) = 0;
  virtual std::optional<std::string> LastEvent() { return std::nullopt; }
  virtual std::string Whole(std::span<const Generation> results) = 0;
};

struct GenerationCall {
  std::vector<Prompt> prompts;
  GenerationParams params;
  bool stream = false;
  std::unique_ptr<ReplyWriter> writer;
};

// The results need `model`, but no longer `body`.
absl::StatusOr<GenerationCall> ReadCompletion(RequestBody& body,
                                              const ServedModel& model);
absl::StatusOr<GenerationCall> ReadChatCompletion(RequestBody& body,
                                                  const ServedModel& model);
absl::StatusOr<GenerationCall> ReadGenerate(RequestBody& body,
                                            const ServedModel& model);

absl::StatusOr<std::string> AnswerTokenize(RequestBody& body,
                                           const ServedModel& model);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_OPENAI_ROUTES_H_
