#include "coordinator/anthropic/messages.h"

#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "coordinator/anthropic/message_writer.h"
#include "coordinator/api/chat_request.h"
#include "coordinator/api/common_fields.h"
#include "coordinator/api/foreign_fields.h"
#include "coordinator/api/form_fields.h"

namespace amoeba {
namespace {

std::string ReadTextBlock(const Field& block) {
  const std::string type = block["type"].RequiredText();
  if (type == "tool_reference") return block["tool_name"].RequiredText();
  if (type == "document" && block["source"]["type"].Text() == "text")
    return block["source"]["data"].RequiredText();
  if (type != "text")
    block["type"].Refuse(
        absl::StrCat("is ", type, ", but the model reads only text"));
  return block["text"].RequiredText();
}

std::string ReadText(const Field& content) {
  if (!content || content.is_text()) return content.Text().value_or("");
  std::vector<std::string> texts;
  for (const Field& block : content.Items(kMaxChatItems)) {
    // Claude Code puts a note for Anthropic first. It changes between requests,
    // so no prefix after it could be reused.
    std::string text = ReadTextBlock(block);
    if (content.path() != "system" ||
        !text.starts_with("x-anthropic-billing-header:"))
      texts.push_back(std::move(text));
  }
  return absl::StrJoin(texts, "\n\n");
}

void ReadBlock(const std::string& role, const Field& block, ChatRequest& chat) {
  const std::string type = block["type"].RequiredText();
  if (type == "thinking") {
    chat.AddReasoning(block["thinking"].RequiredText());
  } else if (type == "tool_use") {
    const Field input = block["input"];
    chat.AddCall(block["id"].RequiredText(), block["name"].RequiredText(),
                 input ? input.json().dump() : "");
  } else if (type == "tool_result") {
    chat.AddResult(block["tool_use_id"].RequiredText(),
                   (block["is_error"].Flag() == true ? "Error: " : "") +
                       ReadText(block["content"]));
  } else if (type != "redacted_thinking") {
    chat.AddText(role, ReadTextBlock(block));
  }
}

void ReadTurns(const Field& list, ChatRequest& chat) {
  const std::vector<Field> messages = list.Required().Items(kMaxChatMessages);
  if (messages.empty()) return list.Refuse("is empty");
  std::string role = "system";
  for (const Field& message : messages) {
    const std::string given = message["role"].RequiredText();
    if (given != "user" && given != "assistant" && given != "system")
      message["role"].Refuse("must be user, assistant or system");
    // Many templates would move a later system message to the start, and so
    // change every prefix.
    role = given == "system" && role != "system" ? "user" : given;
    const Field content = message["content"].Required();
    if (content.is_text()) {
      chat.AddText(role, content.RequiredText());
    } else {
      for (const Field& block : content.Items(kMaxChatItems))
        ReadBlock(role, block, chat);
    }
  }
  if (role == "assistant") chat.SetVariable("continue_final_message", true);
}

// Tools that Anthropic would run itself have no schema, and are not shown.
void ReadTools(const Field& request, ChatRequest& chat) {
  for (const Field& tool : request["tools"].Items(kMaxChatItems)) {
    if (tool["type"].Text().value_or("custom") != "custom") continue;
    chat.AddFunction(tool["name"].RequiredText(), tool,
                     tool["input_schema"].Required());
  }
  const Field choice = request["tool_choice"];
  const std::string type = choice ? choice["type"].RequiredText() : "auto";
  if (type == "tool") chat.AllowOnly({choice["name"].RequiredText()}, choice);
  if (type == "tool" || choice["disable_parallel_tool_use"].Flag() == true)
    chat.AllowOneCall();
  if (type == "tool" || type == "any") {
    chat.RequireCall(choice);
  } else if (type == "none") {
    chat.ForbidCalls();
  } else if (type != "auto") {
    choice["type"].Refuse("must be auto, any, tool or none");
  }
}

ChatRequest ReadChat(const Field& request) {
  ChatRequest chat;
  ReadTools(request, chat);
  chat.SetReasoningEffort(request["output_config"]["effort"]);
  if (const Field thinking = request["thinking"])
    chat.SetVariable("enable_thinking",
                     thinking["type"].RequiredText() != "disabled");
  chat.ReadVariables(request["chat_template_kwargs"]);
  if (const std::string system = ReadText(request["system"]); !system.empty())
    chat.AddText("system", system);
  ReadTurns(request["messages"], chat);
  return chat;
}

}  // namespace

absl::StatusOr<GenerationCall> ReadMessages(RequestBody& body,
                                            const ServedModel& model) {
  const Field request = body.root();
  ABSL_RETURN_IF_ERROR(CheckModelName(request["model"].Text(), model));
  GenerationCall call = {
      .params = ReadSampling(request, model.engine.builder().defaults(),
                             /*least_new_tokens=*/1),
      .stream = request["stream"].Flag().value_or(false),
      .writer = MakeMessageWriter(model)};
  call.params.stop_strings = ReadStopStrings(request["stop_sequences"]);
  for (const Field& format :
       {request["output_config"]["format"], request["output_format"]})
    ReadTypedForm(format, format["schema"], call.params.form);
  const ChatRequest chat = ReadChat(request);
  RefuseForeignFields(request);
  ABSL_RETURN_IF_ERROR(body.Check());
  ABSL_RETURN_IF_ERROR(chat.Finish(model, call));
  return call;
}

absl::StatusOr<std::string> AnswerCountTokens(RequestBody& body,
                                              const ServedModel& model) {
  const Field request = body.root();
  ABSL_RETURN_IF_ERROR(CheckModelName(request["model"].Text(), model));
  const Prompt prompt = ReadChat(request).ToChat();
  ABSL_RETURN_IF_ERROR(body.Check());
  ABSL_ASSIGN_OR_RETURN(const std::vector<int32_t> tokens,
                        model.engine.builder().encoder().Tokenize(
                            prompt, /*add_special_tokens=*/false,
                            model.engine.max_seq_length(), /*must_fit=*/false));
  return OrderedJson{{"input_tokens", tokens.size()}}.dump();
}

}  // namespace amoeba
