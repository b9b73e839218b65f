#include "coordinator/openai/conversation.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "coordinator/prompt/request_json.h"

namespace amoeba {
namespace {

constexpr int kMaxItems = 1024;  // Tools, calls in a turn, parts of a text.
// A reply's parser may keep a tool's name once for each of its parameters.
constexpr size_t kMaxToolNameBytes = 256;
constexpr std::array<std::string_view, 5> kRoles = {
    "system", "developer", "user", "assistant", "tool"};

constexpr std::string_view kProbe = R"({
  "tools": [{"type": "function", "function": {
    "name": "look_up", "description": "Looks a word up.",
    "parameters": {"type": "object", "required": ["word"], "properties": {
      "word": {"type": "string", "description": "The word."}}}}}],
  "messages": [
    {"role": "user", "content": "What is it?"},
    {"role": "assistant", "content": null, "tool_calls": [{
      "id": "call00001", "type": "function",
      "function": {"name": "look_up", "arguments": "{\"word\": \"Amoeba\"}"}}]},
    {"role": "tool", "tool_call_id": "call00001", "content": "A cell."}]})";

std::optional<std::string> ReadContent(const Field& content) {
  if (!content || content.is_text()) return content.Text();
  std::vector<std::string> texts;
  for (const Field& part : content.Items(kMaxItems)) {
    if (part["type"].Text() != "text") {
      part["type"].Refuse("must be \"text\", since the model reads only text");
    }
    texts.push_back(part["text"].Required().Text().value_or(""));
  }
  return absl::StrJoin(texts, "\n");
}

OrderedJson ReadArguments(const Field& field, const ChatDialect& dialect) {
  std::string text;
  if (field) text = field.is_text() ? *field.Text() : field.json().dump();
  if (text.empty()) text = "{}";
  if (dialect.arguments_as_text) return text;
  absl::StatusOr<OrderedJson> parsed = ParseRequestJson(text, "it");
  if (parsed.ok() && parsed->is_object()) return *std::move(parsed);
  field.Refuse(absl::StrCat("must hold a JSON object",
                            parsed.ok() ? "" : ", but ",
                            parsed.status().message()));
  return nullptr;
}

OrderedJson ReadCalls(const Field& list, const ChatDialect& dialect) {
  OrderedJson calls = OrderedJson::array();
  for (const Field& call : list.Items(kMaxItems)) {
    const Field function = call["function"].Required();
    OrderedJson added = {
        {"type", "function"},
        {"function",
         {{"name", function["name"].Required().Text().value_or("")},
          {"arguments", ReadArguments(function["arguments"], dialect)}}}};
    if (const auto id = call["id"].Text()) added["id"] = *id;
    calls.push_back(std::move(added));
  }
  return calls;
}

// As Granite 3 writes them.
std::string SpellCalls(const OrderedJson& calls) {
  OrderedJson functions = OrderedJson::array();
  for (const OrderedJson& call : calls) functions.push_back(call["function"]);
  return "<|tool_call|>" + functions.dump();
}

ChatMessage ReadMessage(const Field& from, const ChatDialect& dialect) {
  ChatMessage to = {.role = from["role"].Required().Text().value_or(""),
                    .content = ReadContent(from["content"])};
  if (std::ranges::count(kRoles, to.role) == 0) {
    from["role"].Refuse("must be one of " + absl::StrJoin(kRoles, ", "));
  }
  if (to.role != "assistant") from["content"].Required();
  if (to.role == "developer" && !dialect.has_developer_role) to.role = "system";

  // Templates ask whether a member is there, so a null must not be.
  OrderedJson extra = OrderedJson::object();
  for (const auto& [name, member] : from.Members()) {
    if (!member || name == "role" || name == "content" ||
        name == "tool_calls") {
      continue;
    }
    if (name == "audio" || name == "function_call") {
      member.Refuse("is not supported. Leave it out.");
    }
    extra[name] = member.json();
  }

  OrderedJson calls = ReadCalls(from["tool_calls"], dialect);
  if (calls.empty()) {
    to.content = to.content.value_or("");
  } else if (dialect.calls_in_content) {
    to.content = to.content.value_or("") + SpellCalls(calls);
  } else {
    extra["tool_calls"] = std::move(calls);
    if (to.content.value_or("").empty()) {
      to.content = "";
      if (dialect.null_content) to.content.reset();
      // Its template has another name for it, and refuses it beside content.
      const auto reasoning = from["reasoning_content"].Text();
      if (reasoning && dialect.reply.calls == CallSyntax::kHarmony) {
        extra["thinking"] = *reasoning;
      }
    }
  }
  if (!extra.empty()) to.extra_json = extra.dump();
  return to;
}

// Empty if the model is to call none.
std::string ReadTools(const Field& request) {
  const std::vector<Field> tools = request["tools"].Items(kMaxItems);
  for (const Field& tool : tools) {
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
  }
  const Field choice = request["tool_choice"];
  if (choice && choice.json() == "none") return "";
  if (choice && choice.json() != "auto") {
    choice.Refuse(R"(must be "auto" or "none", since a call cannot be forced)");
  }
  return tools.empty() ? "" : request["tools"].json().dump();
}

std::string ReadTemplateVariables(const Field& request) {
  OrderedJson variables = OrderedJson::object();
  if (const auto effort = request["reasoning_effort"].Text()) {
    variables["reasoning_effort"] = *effort;
    if (effort == "none") variables["enable_thinking"] = false;
  }
  if (const auto add = request["add_generation_prompt"].Flag()) {
    variables["add_generation_prompt"] = *add;
  }
  for (const auto& [name, value] : request["chat_template_kwargs"].Members()) {
    if (name == "messages" || name == "tools") {
      value.Refuse("belongs at the top of the request");
    }
    variables[name] = value ? value.json() : OrderedJson();
  }
  return variables.dump();
}

ChatDialect FindDialect(const ChatFormat& format, bool has_tools) {
  const std::string_view source = format.Source(has_tools);
  const ChatDialect usual = {
      .reply = ReplyFormat::OfTemplate(source),
      .has_developer_role = absl::StrContains(source, "developer")};
  const std::unique_ptr<RequestBody> probe = *RequestBody::Parse(kProbe);
  for (const bool null_content : {false, true}) {
    for (const bool arguments_as_text : {false, true}) {
      ChatDialect dialect = usual;
      dialect.null_content = null_content;
      dialect.arguments_as_text = arguments_as_text;
      Chat chat = ReadChat(probe->root(), {dialect, dialect});
      if (!has_tools) chat.tools_json.clear();
      // The wrong form fails, is left out, or has its quotes spoilt.
      const std::string text = format.Render(chat).value_or("");
      if (absl::StrContains(text, "Amoeba") &&
          !absl::StrContains(text, "Amoeba\\") &&
          !absl::StrContains(text, "Amoeba'")) {
        return dialect;
      }
    }
  }
  ChatDialect dialect = usual;
  dialect.calls_in_content = usual.reply.calls == CallSyntax::kGranite;
  return dialect;
}

}  // namespace

ChatDialects ChatDialects::Of(const ChatFormat& format) {
  return {FindDialect(format, /*has_tools=*/false),
          FindDialect(format, /*has_tools=*/true)};
}

Chat ReadChat(const Field& request, const ChatDialects& dialects) {
  Chat chat = {.tools_json = ReadTools(request),
               .template_variables_json = ReadTemplateVariables(request)};
  const Field messages = request["messages"].Required();
  for (const Field& message : messages.Items(kMaxChatMessages)) {
    chat.messages.push_back(ReadMessage(message, dialects.For(chat)));
  }
  if (chat.messages.empty()) messages.Refuse("is empty");
  return chat;
}

}  // namespace amoeba
