#include "coordinator/api/chat_request.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

// A reply's parser may keep a tool's name once for each of its parameters.
constexpr size_t kMaxToolNameBytes = 256;
// As much of a prompt as a reply's parser needs.
constexpr size_t kPromptEndBytes = 64;

void AppendParagraph(std::string_view text, OrderedJson& to) {
  if (!to.is_string()) to = "";
  auto& all = to.get_ref<std::string&>();
  absl::StrAppend(&all, all.empty() || text.empty() ? "" : "\n\n", text);
}

// Whether the model is to go on with reasoning that the last message has begun.
bool ContinuesReasoning(const Chat& chat, const ReplyFormat& format) {
  const std::string last = chat.messages.back().content.value_or("");
  const OrderedJson variables =
      OrderedJson::parse(chat.template_variables_json);
  return variables.value("continue_final_message", OrderedJson()) == true &&
         absl::StripLeadingAsciiWhitespace(last).starts_with(
             format.reasoning_open) &&
         !absl::StrContains(last, format.reasoning_close);
}

}  // namespace

void ChatRequest::AddTool(const std::string& name, OrderedJson tool,
                          const Field& name_field, const Field& schema,
                          bool strict) {
  if (name_field.RequiredText().size() > kMaxToolNameBytes) {
    name_field.Refuse(absl::StrCat(
        "has ", name.size(), " bytes, but the limit is ", kMaxToolNameBytes));
  }
  callable_.push_back({name,
                       schema ? schema.json().dump() : R"({"properties": {}})",
                       strict, schema.path()});
  tools_.push_back(std::move(tool));
}

void ChatRequest::AddFunction(const std::string& name, const Field& tool,
                              const Field& schema) {
  OrderedJson function = {{"name", name}};
  if (const auto description = tool["description"].Text())
    function["description"] = *description;
  if (schema) function["parameters"] = schema.json();
  AddTool(name, {{"type", "function"}, {"function", std::move(function)}},
          tool["name"], schema, tool["strict"].Flag() == true);
}

void ChatRequest::RequireCall(const Field& choice) {
  must_call_ = true;
  if (callable_.empty())
    choice.Refuse("asks for a call, but the request has no tool to call");
}

void ChatRequest::AllowOnly(const std::vector<std::string>& names,
                            const Field& choice) {
  for (const std::string& name : names) {
    if (std::ranges::count(callable_, name, &ToolForm::name) == 0) {
      choice.Refuse(
          absl::StrCat("names \"", name, "\", which is not among the tools"));
    }
  }
  std::erase_if(callable_, [&](const ToolForm& tool) {
    return std::ranges::count(names, tool.name) == 0;
  });
  is_narrowed_ = true;
  forbids_calls_ = callable_.empty();
}

void ChatRequest::SetReasoningEffort(const Field& effort) {
  if (const auto text = effort.Text()) {
    variables_["reasoning_effort"] = *text;
    if (text == "none") variables_["enable_thinking"] = false;
  }
}

void ChatRequest::ReadVariables(const Field& object) {
  for (const auto& [name, value] : object.Members()) {
    if (name == "messages" || name == "tools")
      value.Refuse("belongs at the top of the request");
    variables_[name] = value ? value.json() : OrderedJson();
  }
}

OrderedJson& ChatRequest::Turn(std::string_view role) {
  if (messages_.empty() || messages_.back()["role"] != role)
    messages_.push_back({{"role", role}});
  return messages_.back();
}

void ChatRequest::AddText(std::string_view role, std::string_view text) {
  AppendParagraph(text, Turn(role)["content"]);
}

void ChatRequest::AddReasoning(std::string_view text) {
  if (!text.empty())
    AppendParagraph(text, Turn("assistant")["reasoning_content"]);
}

void ChatRequest::AddCall(const std::string& id, const std::string& name,
                          const std::string& arguments) {
  Turn("assistant")["tool_calls"].push_back(
      {{"type", "function"},
       {"function", {{"name", name}, {"arguments", arguments}}},
       {"id", id}});
}

void ChatRequest::AddResult(const std::string& id, const std::string& text) {
  messages_.push_back(
      {{"role", "tool"}, {"content", text}, {"tool_call_id", id}});
}

Chat ChatRequest::ToChat() const {
  Chat chat = {
      .tools_json = forbids_calls_ || tools_.empty() ? "" : tools_.dump(),
      .template_variables_json = variables_.dump(),
      .needs_translation = true};
  for (const OrderedJson& message : messages_) {
    ChatMessage& to = chat.messages.emplace_back();
    OrderedJson extra = OrderedJson::object();
    for (const auto& member : message.items()) {
      if (member.key() == "role") {
        to.role = member.value();
      } else if (member.key() == "content") {
        to.content = member.value();
      } else {
        extra[member.key()] = member.value();
      }
    }
    if (!extra.empty()) to.extra_json = extra.dump();
  }
  return chat;
}

absl::Status ChatRequest::Finish(const ServedModel& model,
                                 GenerationCall& call) const {
  const Chat& chat = std::get<Chat>(call.prompts.emplace_back(ToChat()));
  const bool has_tools = !chat.tools_json.empty();
  const ChatFormat& chat_format = model.engine.builder().chat_format();
  const ReplyFormat format = chat_format.Reply(has_tools);
  if (has_tools && format.calls == CallSyntax::kNone) {
    return InvalidField(
        "tools",
        "cannot be called, since the chat template teaches no known format for "
        "that. Leave them out, or start the server with --chat-template FILE.");
  }
  ReplyForm& form = call.params.form;
  if (has_tools && (must_call_ || is_narrowed_ || form.answer ||
                    std::ranges::any_of(callable_, &ToolForm::strict))) {
    form.tools = callable_;
    form.must_call = must_call_;
    form.one_call = one_call_;
  }
  if (!format.HasMarkup(has_tools)) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(std::string prompt, chat_format.Render(chat));
  if (ContinuesReasoning(chat, format)) prompt = format.reasoning_open;
  call.params.markup = {
      .format = format,
      .prompt_end = prompt.substr(prompt.size() -
                                  std::min(prompt.size(), kPromptEndBytes)),
      .tools_json = chat.tools_json,
      .one_call = one_call_};
  return absl::OkStatus();
}

}  // namespace amoeba
