#include "coordinator/openai/conversation.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/json.h"

namespace amoeba {
namespace {

constexpr int kMaxItems = 1024;  // Tools, calls in a turn, parts of a text.
// A reply's parser may keep a tool's name once for each of its parameters.
constexpr size_t kMaxToolNameBytes = 256;
constexpr std::array<std::string_view, 5> kRoles = {
    "system", "developer", "user", "assistant", "tool"};

// What templates read of a function. transformers adds "return".
constexpr std::array<std::string_view, 5> kFunctionMembers = {
    "name", "description", "parameters", "strict", "return"};
// Of a message: those that are read one by one, and those that only concern a
// client or another server.
constexpr std::array<std::string_view, 7> kNotPassedOn = {
    "role",        "content",       "tool_calls", "refusal",
    "annotations", "cache_control", "parsed"};

std::optional<std::string> ReadContent(const Field& content) {
  if (!content || content.is_text()) return content.Text();
  std::vector<std::string> texts;
  for (const Field& part : content.Items(kMaxItems)) {
    const std::string type = part["type"].Text().value_or("");
    if (type != "text" && type != "refusal") {
      part["type"].Refuse("must be \"text\", since the model reads only text");
    }
    texts.push_back(part[type].Required().Text().value_or(""));
  }
  return absl::StrJoin(texts, "\n");
}

OrderedJson ReadCalls(const Field& list) {
  OrderedJson calls = OrderedJson::array();
  for (const Field& call : list.Items(kMaxItems)) {
    const Field function = call["function"].Required();
    // Whatever they are, the chat has to be able to go on.
    const Field arguments = function["arguments"];
    std::string text;
    if (arguments) {
      text = arguments.is_text() ? arguments.json().get<std::string>()
                                 : arguments.json().dump();
    }
    OrderedJson added = {
        {"type", "function"},
        {"function",
         {{"name", function["name"].Required().Text().value_or("")},
          {"arguments", std::move(text)}}}};
    if (const auto id = call["id"].Text()) added["id"] = *id;
    calls.push_back(std::move(added));
  }
  return calls;
}

ChatMessage ReadMessage(const Field& from) {
  ChatMessage to = {.role = from["role"].Required().Text().value_or(""),
                    .content = ReadContent(from["content"])};
  if (std::ranges::count(kRoles, to.role) == 0) {
    from["role"].Refuse("must be one of " + absl::StrJoin(kRoles, ", "));
  }
  if (to.role != "assistant") from["content"].Required();
  if (!to.content) to.content = from["refusal"].Text();

  // Templates ask whether a member is there, so a null must not be.
  OrderedJson extra = OrderedJson::object();
  for (const auto& [name, member] : from.Members()) {
    if (!member || std::ranges::count(kNotPassedOn, name) > 0) continue;
    if (name == "audio" || name == "function_call") {
      member.Refuse("is not supported. Leave it out.");
    }
    extra[name] = member.json();
  }
  OrderedJson calls = ReadCalls(from["tool_calls"]);
  if (!calls.empty()) extra["tool_calls"] = std::move(calls);
  if (!extra.empty()) to.extra_json = extra.dump();
  return to;
}

// Templates print a tool whole, so it keeps only the members that are meant for
// the model, in the client's order.
OrderedJson ReadTool(const Field& tool) {
  if (tool["type"].Text() != "function") {
    tool["type"].Refuse("must be \"function\"");
  }
  const Field function = tool["function"].Required();
  const Field name = function["name"].Required();
  if (const size_t bytes = name.Text().value_or("").size();
      bytes > kMaxToolNameBytes) {
    name.Refuse(absl::StrCat("has ", bytes, " bytes, but the limit is ",
                             kMaxToolNameBytes));
  }
  if (function["strict"].Flag() == true) {
    function["strict"].Refuse(
        "must be false, since output cannot be held to a schema");
  }
  OrderedJson result = OrderedJson::object();
  for (const auto& [key, member] : tool.Members()) {
    if (key == "type" || key == "function") result[key] = nullptr;
  }
  result["type"] = "function";
  for (const auto& [key, member] : function.Members()) {
    if (member && std::ranges::count(kFunctionMembers, key) > 0) {
      result["function"][key] = member.json();
    }
  }
  return result;
}

// Empty if the model is to call none.
std::string ReadTools(const Field& request) {
  OrderedJson tools = OrderedJson::array();
  for (const Field& tool : request["tools"].Items(kMaxItems)) {
    tools.push_back(ReadTool(tool));
  }
  const Field choice = request["tool_choice"];
  if (choice && choice.json() == "none") return "";
  if (choice && choice.json() != "auto") {
    choice.Refuse(R"(must be "auto" or "none", since a call cannot be forced)");
  }
  return tools.empty() ? "" : tools.dump();
}

std::string ReadTemplateVariables(const Field& request) {
  OrderedJson variables = OrderedJson::object();
  if (const auto effort = request["reasoning_effort"].Text()) {
    variables["reasoning_effort"] = *effort;
    if (effort == "none") variables["enable_thinking"] = false;
  }
  for (const char* name : {"add_generation_prompt", "continue_final_message"}) {
    if (const auto flag = request[name].Flag()) variables[name] = *flag;
  }
  for (const auto& [name, value] : request["chat_template_kwargs"].Members()) {
    if (name == "messages" || name == "tools") {
      value.Refuse("belongs at the top of the request");
    }
    variables[name] = value ? value.json() : OrderedJson();
  }
  return variables.dump();
}

}  // namespace

ChatDialects ChatDialects::Of(const ChatFormat& format) {
  return {{ReplyFormat::OfTemplate(format.Source(/*has_tools=*/false))},
          {ReplyFormat::OfTemplate(format.Source(/*has_tools=*/true))}};
}

Chat ReadChat(const Field& request) {
  Chat chat = {.tools_json = ReadTools(request),
               .template_variables_json = ReadTemplateVariables(request),
               .needs_translation = true};
  const Field messages = request["messages"].Required();
  for (const Field& message : messages.Items(kMaxChatMessages)) {
    chat.messages.push_back(ReadMessage(message));
  }
  if (chat.messages.empty()) messages.Refuse("is empty");
  return chat;
}

}  // namespace amoeba
