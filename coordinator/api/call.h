#ifndef AMOEBA_COORDINATOR_API_CALL_H_
#define AMOEBA_COORDINATOR_API_CALL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/generation/generation.h"
#include "coordinator/serving/engine.h"

namespace amoeba {

struct ServedModel {
  const Engine& engine;
  std::string name;
  std::string alias;    // May be empty.
  int64_t created = 0;  // Unix time.
};

// A request that names no model means the one that is served.
absl::Status CheckModelName(const std::optional<std::string>& name,
                            const ServedModel& model);

// Writes one request's results as JSON: either whole, or as the text of
// server-sent events. Of those, any may be empty.
class ReplyWriter {
 public:
  virtual ~ReplyWriter() = default;

  virtual std::string Whole(std::span<const Generation> results) = 0;

  virtual std::string FirstEvents() { return ""; }
  virtual std::string Events(const Generation& part) = 0;
  virtual std::string KeepAlive() { return ": keep-alive\n\n"; }
  // A stream ends in one of these two.
  virtual std::string LastEvents() { return Event("[DONE]"); }
  virtual std::string ErrorEvent(const absl::Status& status);

 protected:
  static std::string Event(std::string_view data, std::string_view name = "");
};

// What an API makes of a request that generates.
struct GenerationCall {
  std::vector<Prompt> prompts;
  GenerationParams params;
  bool stream = false;
  std::unique_ptr<ReplyWriter> writer;
};

std::string RandomLetters(int count);
// Mistral's templates refuse any other form when the call comes back.
inline std::string NewCallId() { return RandomLetters(9); }

int HttpStatusOf(const absl::Status& status);
std::string MessageOf(const absl::Status& status);
// In the form of the OpenAI API, which Amoeba's own routes share.
std::string ErrorJson(const absl::Status& status);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_API_CALL_H_
