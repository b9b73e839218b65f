#include "coordinator/openai/conversation.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/json.h"

namespace amoeba {
namespace {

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
  for (const Field& part : content.Items(kMaxChatItems)) {
    const std::string type = part["type"].Text().value_or("");
    if (type != "text" && type != "refusal") {
      part["type"].Refuse("must be \"text\", since the model reads only text");
    }
    texts.push_back(part[type].RequiredText());
  }
  return absl::StrJoin(texts, "\n");
}

OrderedJson ReadCalls(const Field& list) {
  OrderedJson calls = OrderedJson::array();
  for (const Field& call : list.Items(kMaxChatItems)) {
    const Field function = call["function"].Required();
    // Whatever they are, the chat has to be able to go on.
    const Field arguments = function["arguments"];
    std::string text;
    if (arguments) {
      text = arguments.is_text() ? arguments.json().get<std::string>()
                                 : arguments.json().dump();
    }
    OrderedJson added = {{"type", "function"},
                         {"function",
                          {{"name", function["name"].RequiredText()},
                           {"arguments", std::move(text)}}}};
    if (const auto id = call["id"].Text()) added["id"] = *id;
    calls.push_back(std::move(added));
  }
  return calls;
}

OrderedJson ReadMessage(const Field& from) {
  const std::string role = from["role"].RequiredText();
  std::optional<std::string> content = ReadContent(from["content"]);
  if (std::ranges::count(kRoles, role) == 0) {
    from["role"].Refuse("must be one of " + absl::StrJoin(kRoles, ", "));
  }
  if (role != "assistant") from["content"].Required();
  if (!content) content = from["refusal"].Text();
  OrderedJson to = {{"role", role}};
  if (content) to["content"] = *std::move(content);

  // Templates ask whether a member is there, so a null must not be.
  for (const auto& [name, member] : from.Members()) {
    if (!member || std::ranges::count(kNotPassedOn, name) > 0) continue;
    if (name == "audio" || name == "function_call") {
      member.Refuse("is not supported. Leave it out.");
    }
    to[name] = member.json();
  }
  OrderedJson calls = ReadCalls(from["tool_calls"]);
  if (!calls.empty()) to["tool_calls"] = std::move(calls);
  return to;
}

// Templates print a tool whole, so it keeps only the members that are meant for
// the model, in the client's order.
void ReadTool(const Field& tool, ChatRequest& chat) {
  if (tool["type"].Text() != "function") {
    tool["type"].Refuse("must be \"function\"");
  }
  const Field function = tool["function"].Required();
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
  chat.AddTool(function["name"].RequiredText(), std::move(result),
               function["name"], function["parameters"],
               function["strict"].Flag() == true);
}

// The two APIs differ in whether they wrap it.
std::string ReadName(const Field& tool) {
  return (tool["function"] ? tool["function"] : tool)["name"].RequiredText();
}

}  // namespace

void ReadToolChoice(const Field& request, ChatRequest& chat) {
  if (request["parallel_tool_calls"].Flag() == false) chat.AllowOneCall();
  const Field choice = request["tool_choice"];
  std::string mode = "auto";
  if (choice.is_text()) {
    mode = choice.Text().value_or("");
  } else if (choice["type"].Text() == "allowed_tools") {
    const Field allowed =
        choice["allowed_tools"] ? choice["allowed_tools"] : choice;
    std::vector<std::string> names;
    for (const Field& tool : allowed["tools"].Required().Items(kMaxChatItems))
      names.push_back(ReadName(tool));
    chat.AllowOnly(names, choice);
    mode = allowed["mode"].Text().value_or(mode);
  } else if (choice) {
    chat.AllowOnly({ReadName(choice)}, choice);
    chat.AllowOneCall();
    mode = "required";
  }
  if (mode == "none") {
    chat.ForbidCalls();
  } else if (mode == "required") {
    chat.RequireCall(choice);
  } else if (mode != "auto") {
    choice.Refuse(R"(must be "auto", "none" or "required", or name a tool)");
  }
}

ChatRequest ReadChat(const Field& request) {
  ChatRequest chat;
  for (const Field& tool : request["tools"].Items(kMaxChatItems))
    ReadTool(tool, chat);
  ReadToolChoice(request, chat);
  chat.SetReasoningEffort(request["reasoning_effort"]);
  for (const char* name : {"add_generation_prompt", "continue_final_message"}) {
    if (const auto flag = request[name].Flag()) chat.SetVariable(name, *flag);
  }
  chat.ReadVariables(request["chat_template_kwargs"]);
  const Field messages = request["messages"].Required();
  for (const Field& message : messages.Items(kMaxChatMessages))
    chat.AddMessage(ReadMessage(message));
  if (chat.empty()) messages.Refuse("is empty");
  return chat;
}

}  // namespace amoeba
