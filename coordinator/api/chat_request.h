#ifndef AMOEBA_COORDINATOR_API_CHAT_REQUEST_H_
#define AMOEBA_COORDINATOR_API_CHAT_REQUEST_H_

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/json.h"
#include "coordinator/api/call.h"
#include "coordinator/api/request_body.h"

namespace amoeba {

inline constexpr int kMaxChatItems =
    1024;  // Tools, calls in a turn, parts of a text.

// A chat as any of the APIs asks for it. Each translates its own JSON into
// these calls, and the result is the same for every template. Not thread-safe.
class ChatRequest {
 public:
  // The model knows it as `name`. `tool` is in the form of Chat Completions,
  // and `schema` is the field that has its parameters.
  void AddTool(const std::string& name, OrderedJson tool,
               const Field& name_field, const Field& schema, bool strict);
  void AddFunction(const std::string& name, const Field& tool,
                   const Field& schema);
  void ForbidCalls() { forbids_calls_ = true; }
  // `choice` is the field that says so.
  void RequireCall(const Field& choice);
  void AllowOnly(const std::vector<std::string>& names, const Field& choice);
  void AllowOneCall() { one_call_ = true; }

  void SetVariable(const std::string& name, OrderedJson value) {
    variables_[name] = std::move(value);
  }
  void SetReasoningEffort(const Field& effort);
  void ReadVariables(const Field& object);

  // As it is.
  void AddMessage(OrderedJson message) {
    messages_.push_back(std::move(message));
  }
  // These join the last message if that has the same role.
  void AddText(std::string_view role, std::string_view text);
  void AddReasoning(std::string_view text);
  void AddCall(const std::string& id, const std::string& name,
               const std::string& arguments);
  void AddResult(const std::string& id, const std::string& text);

  bool empty() const { return messages_.empty(); }
  Chat ToChat() const;
  // Makes it the prompt of `call`, and says how to hold and read the reply.
  absl::Status Finish(const ServedModel& model, GenerationCall& call) const;

 private:
  OrderedJson& Turn(std::string_view role);

  std::vector<OrderedJson> messages_;
  OrderedJson tools_ = OrderedJson::array();
  OrderedJson variables_ = OrderedJson::object();
  std::vector<ToolForm> callable_;
  bool forbids_calls_ = false;
  bool must_call_ = false;
  bool is_narrowed_ = false;  // To some of the tools.
  bool one_call_ = false;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_API_CHAT_REQUEST_H_
