#include "coordinator/prompt/chat_format.h"

#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "coordinator/prompt/request_json.h"
#include "coordinator/text/jinja/template.h"

namespace amoeba {
namespace {

constexpr int64_t kMaxTemplateBytes = int64_t{1} << 20;
// The limit on steps alone would let one request take a core for seconds.
constexpr absl::Duration kMaxRenderTime = absl::Milliseconds(500);

// Empty text and null both stand for an empty value of the type.
absl::StatusOr<OrderedJson> ParseField(std::string_view text,
                                       std::string_view name,
                                       OrderedJson::value_t type) {
  OrderedJson empty(type);
  if (text.empty()) return empty;
  ABSL_ASSIGN_OR_RETURN(OrderedJson value, ParseRequestJson(text, name));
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
    const std::string title =
        absl::StrCat("the model's ", name, " chat template");
    templates_[name] = {source, jinja::Template::Parse(source, title)};
  }
}

absl::Status ChatFormat::Override(const std::filesystem::path& file) {
  ABSL_ASSIGN_OR_RETURN(const std::string source,
                        ReadFile(file, kMaxTemplateBytes));
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const jinja::Template> parsed,
                        jinja::Template::Parse(source, file.string()));
  templates_ = {{"default", {source, std::move(parsed)}}};
  return absl::OkStatus();
}

const ChatFormat::Entry* ChatFormat::Choose(bool has_tools) const {
  const auto it = templates_.find(
      has_tools && templates_.contains("tool_use") ? "tool_use" : "default");
  return it == templates_.end() ? nullptr : &it->second;
}

std::string_view ChatFormat::Source(bool has_tools) const {
  const Entry* entry = Choose(has_tools);
  return entry == nullptr ? std::string_view() : entry->source;
}

absl::StatusOr<std::string> ChatFormat::Render(const Chat& chat) const {
  ABSL_ASSIGN_OR_RETURN(
      OrderedJson tools,
      ParseField(chat.tools_json, "tools_json", OrderedJson::value_t::array));
  const Entry* chosen = Choose(!tools.empty());
  if (chosen == nullptr) {
    return absl::FailedPreconditionError(
        "The model has no chat template. Send the prompt as text, or start the "
        "server with --chat-template FILE.");
  }
  if (!chosen->parsed.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(chosen->parsed.status().message(),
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
  return (*chosen->parsed)->Render(variables, kMaxRenderTime);
}

}  // namespace amoeba
