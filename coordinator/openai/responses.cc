// POST /v1/responses.
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/json.h"
#include "coordinator/api/common_fields.h"
#include "coordinator/api/foreign_fields.h"
#include "coordinator/api/form_fields.h"
#include "coordinator/openai/conversation.h"
#include "coordinator/openai/response_writer.h"
#include "coordinator/openai/routes.h"

namespace amoeba {
namespace {

constexpr std::string_view kNotStored =
    "is not supported, since this server stores no responses. Send the whole "
    "conversation as input.";

// The name under which the model knows a tool.
std::string FullName(const std::string& space, const Field& tool) {
  return absl::StrCat(space, space.empty() ? "" : "__",
                      tool["name"].RequiredText());
}

std::string ReadContent(const Field& content) {
  if (!content || content.is_text()) return content.Text().value_or("");
  std::vector<std::string> texts;
  for (const Field& part : content.Items(kMaxChatItems)) {
    const std::string type = part["type"].RequiredText();
    if (!type.ends_with("text") && type != "refusal")
      part["type"].Refuse(
          "must be \"input_text\", since the model reads only text");
    texts.push_back(part[type == "refusal" ? type : "text"].RequiredText());
  }
  return absl::StrJoin(texts, "\n");
}

void ReadCustomTool(const std::string& name, const Field& tool,
                    ChatRequest& chat) {
  std::string description = tool["description"].Text().value_or("");
  if (const auto grammar = tool["format"]["definition"].Text())
    absl::StrAppend(&description, "\n\nThe input must follow this grammar:\n",
                    *grammar);
  const OrderedJson parameters = {
      {"type", "object"},
      {"properties", {{"input", {{"type", "string"}}}}},
      {"required", {"input"}}};
  chat.AddTool(name,
               {{"type", "function"},
                {"function",
                 {{"name", name},
                  {"description", description},
                  {"parameters", parameters}}}},
               tool["name"], tool["parameters"], /*strict=*/false);
}

// Tools that OpenAI would run itself, such as web_search, are not shown.
void ReadTools(const Field& list, const std::string& space, ChatRequest& chat,
               ResponseTools& tools) {
  for (const Field& tool : list.Items(kMaxChatItems)) {
    const std::string type = tool["type"].RequiredText();
    if (type == "namespace" && space.empty())
      ReadTools(tool["tools"], tool["name"].RequiredText(), chat, tools);
    if (type != "function" && type != "custom") continue;
    const std::string name = FullName(space, tool);
    tools[name] = {tool["name"].RequiredText(), space, type == "custom"};
    if (type == "custom") {
      ReadCustomTool(name, tool, chat);
    } else {
      chat.AddFunction(name, tool, tool["parameters"]);
    }
  }
}

void ReadItem(const Field& item, ChatRequest& chat) {
  const std::string type =
      item["type"].Text().value_or(item["role"] ? "message" : "item_reference");
  if (type == "message") {
    const std::string role = item["role"].RequiredText();
    if (role != "user" && role != "assistant" && role != "system" &&
        role != "developer") {
      item["role"].Refuse("must be one of user, assistant, system, developer");
    }
    chat.AddText(role, ReadContent(item["content"].Required()));
  } else if (type == "reasoning") {
    const std::string text = ReadContent(item["content"]);
    chat.AddReasoning(text.empty() ? ReadContent(item["summary"]) : text);
  } else if (type == "function_call" || type == "custom_tool_call") {
    chat.AddCall(item["call_id"].RequiredText(),
                 FullName(item["namespace"].Text().value_or(""), item),
                 type == "function_call"
                     ? item["arguments"].RequiredText()
                     : Json{{"input", item["input"].RequiredText()}}.dump());
  } else if (type == "function_call_output" ||
             type == "custom_tool_call_output") {
    chat.AddResult(item["call_id"].RequiredText(),
                   ReadContent(item["output"].Required()));
  } else {
    item.Refuse(type == "item_reference"
                    ? kNotStored
                    : absl::StrCat("has the type ", type,
                                   ", which is not supported. Leave it out."));
  }
}

OrderedJson Settings(const Field& request, const SamplingParams& sampling) {
  OrderedJson settings = {{"instructions", nullptr},
                          {"metadata", OrderedJson::object()},
                          {"parallel_tool_calls", true},
                          {"tool_choice", "auto"},
                          {"tools", OrderedJson::array()},
                          {"temperature", sampling.temperature},
                          {"top_p", sampling.top_p},
                          {"max_output_tokens", nullptr},
                          {"reasoning", nullptr},
                          {"text", {{"format", {{"type", "text"}}}}}};
  for (const auto& setting : settings.items()) {
    if (const Field given = request[setting.key()])
      setting.value() = given.json();
  }
  return settings;
}

}  // namespace

absl::StatusOr<GenerationCall> ReadResponse(RequestBody& body,
                                            const ServedModel& model) {
  const Field request = body.root();
  ABSL_RETURN_IF_ERROR(CheckModelName(request["model"].Text(), model));
  GenerationCall call = {
      .params = ReadSampling(request, model.engine.builder().defaults(),
                             /*least_new_tokens=*/1),
      .stream = request["stream"].Flag().value_or(false)};
  const Field format = request["text"]["format"];
  ReadTypedForm(format, format["schema"], call.params.form);
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (request[name]) request[name].Refuse(kNotStored);
  }
  if (request["background"].Flag() == true)
    request["background"].Refuse(kNotStored);

  ChatRequest chat;
  ResponseTools tools;
  ReadTools(request["tools"], "", chat, tools);
  ReadToolChoice(request, chat);
  chat.SetReasoningEffort(request["reasoning"]["effort"]);
  chat.ReadVariables(request["chat_template_kwargs"]);
  if (const auto instructions = request["instructions"].Text())
    chat.AddText("system", *instructions);
  const Field input = request["input"].Required();
  if (input.is_text()) {
    chat.AddText("user", input.RequiredText());
  } else {
    for (const Field& item : input.Items(kMaxChatMessages))
      ReadItem(item, chat);
  }
  if (chat.empty()) input.Refuse("is empty");
  call.writer = MakeResponseWriter(
      model, Settings(request, call.params.sampling), std::move(tools));
  RefuseForeignFields(request);
  ABSL_RETURN_IF_ERROR(body.Check());
  ABSL_RETURN_IF_ERROR(chat.Finish(model, call));
  return call;
}

}  // namespace amoeba
