#include "coordinator/chat_format.h"

#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/json.h"
#include "coordinator/text/jinja/template.h"

namespace amoeba {
namespace {

constexpr int64_t kMaxTemplateBytes = int64_t{1} << 20;

// Empty text and null both stand for an empty value of the type.
absl::StatusOr<OrderedJson> ParseField(std::string_view text,
                                       std::string_view name,
                                       OrderedJson::value_t type) {
  OrderedJson empty(type);
  if (text.empty()) return empty;
  ABSL_ASSIGN_OR_RETURN(OrderedJson value, ParseOrderedJson(text, name));
  if (value.is_null()) return empty;
  if (value.type() != type) {
    return absl::InvalidArgumentError(
        absl::StrCat(name, " must be a JSON ", empty.type_name(),
                     ", not a JSON ", value.type_name()));
  }
  return value;
}

absl::StatusOr<OrderedJson> ToJson(const std::vector<ChatMessage>& messages) {
  OrderedJson list = OrderedJson::array();
  for (const ChatMessage& message : messages) {
    const std::string name = absl::StrCat("messages[", list.size(), "]");
    if (message.role.empty()) {
      return absl::InvalidArgumentError(absl::StrCat(name, " has no role"));
    }
    ABSL_ASSIGN_OR_RETURN(const OrderedJson extra,
                          ParseField(message.extra_json, name + ".extra_json",
                                     OrderedJson::value_t::object));
    OrderedJson object = {{"role", message.role}, {"content", nullptr}};
    if (message.content) object["content"] = *message.content;
    object.update(extra);
    list.push_back(std::move(object));
  }
  return list;
}

}  // namespace

ChatFormat::ChatFormat(const TextModel& model)
    : special_tokens_(model.special_tokens) {
  for (const auto& [name, source] : model.chat_templates) {
    templates_.emplace(
        name, jinja::Template::Parse(source, absl::StrCat("the model's ", name,
                                                          " chat template")));
  }
}

absl::Status ChatFormat::Override(const std::filesystem::path& file) {
  ABSL_ASSIGN_OR_RETURN(const std::string source,
                        ReadFile(file, kMaxTemplateBytes));
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const jinja::Template> parsed,
                        jinja::Template::Parse(source, file.string()));
  templates_ = {{"default", std::move(parsed)}};
  return absl::OkStatus();
}

absl::StatusOr<std::string> ChatFormat::Render(const Chat& chat) const {
  ABSL_ASSIGN_OR_RETURN(
      OrderedJson tools,
      ParseField(chat.tools_json, "tools_json", OrderedJson::value_t::array));
  const auto chosen = templates_.find(
      !tools.empty() && templates_.contains("tool_use") ? "tool_use"
                                                        : "default");
  if (chosen == templates_.end()) {
    return absl::FailedPreconditionError(
        "The model has no chat template. Send the prompt as text, or start the "
        "server with --chat-template FILE.");
  }
  if (!chosen->second.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(chosen->second.status().message(),
                     ". Start the server with --chat-template FILE."));
  }

  ABSL_ASSIGN_OR_RETURN(
      const OrderedJson given,
      ParseField(chat.template_variables_json, "template_variables_json",
                 OrderedJson::value_t::object));
  if (given.contains("messages")) {
    return absl::InvalidArgumentError(
        "template_variables_json must not set \"messages\"");
  }
  OrderedJson variables = special_tokens_;
  ABSL_ASSIGN_OR_RETURN(variables["messages"], ToJson(chat.messages));
  variables["tools"] = tools.empty() ? OrderedJson() : std::move(tools);
  variables["documents"] = nullptr;
  variables["add_generation_prompt"] = true;
  variables.update(given);
  return (*chosen->second)->Render(variables);
}

}  // namespace amoeba
