#include "coordinator/prompt/transcript.h"

#include <cstdint>
#include <random>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "coordinator/prompt/request_error.h"
#include "coordinator/prompt/request_json.h"

namespace amoeba {
namespace {

// Empty text and null both stand for an empty value of the type.
absl::StatusOr<OrderedJson> ParseField(std::string_view text,
                                       std::string_view name,
                                       OrderedJson::value_t type) {
  OrderedJson empty(type);
  if (text.empty()) return empty;
  ABSL_ASSIGN_OR_RETURN(OrderedJson value, ParseRequestJson(text, name));
  if (value.is_null()) return empty;
  if (value.type() != type) {
    return Invalid(name, " must be a JSON ", empty.type_name(), ", not a JSON ",
                   value.type_name());
  }
  return value;
}

// Removes a member, and returns it if it was there.
std::optional<OrderedJson> Take(OrderedJson& object, const char* name) {
  const auto found = object.find(name);
  if (found == object.end()) return std::nullopt;
  std::optional<OrderedJson> value(std::in_place, std::move(*found));
  object.erase(found);
  return value;
}

absl::StatusOr<Turn> ReadTurn(const ChatMessage& message, size_t index) {
  const std::string name = absl::StrCat("messages[", index, "]");
  Turn turn = {.role = message.role};
  if (message.content) turn.content.emplace(*message.content);
  ABSL_ASSIGN_OR_RETURN(turn.fields,
                        ParseField(message.extra_json, name + ".extra_json",
                                   OrderedJson::value_t::object));
  if (turn.fields.contains("role")) {
    turn.role = TextMember(turn.fields, "role");
    turn.fields.erase("role");
  }
  if (turn.role.empty()) return Invalid(name, " has no role");
  if (std::optional<OrderedJson> content = Take(turn.fields, "content")) {
    turn.content.reset();
    if (content->is_string()) {
      turn.content.emplace(content->get<std::string>());
    } else if (!content->is_null()) {
      turn.fields["content"] = *std::move(content);
    }
  }
  return turn;
}

absl::Status CheckContinuable(const Transcript& transcript) {
  const auto add = transcript.variables.find("add_generation_prompt");
  if (add != transcript.variables.end() && *add == true) {
    return InvalidField(
        "continue_final_message",
        "goes on with the last message, but "
        "add_generation_prompt starts a new one. Set only one.");
  }
  if (transcript.turns.empty() || transcript.turns.back().IsInstruction()) {
    return InvalidField("continue_final_message",
                        "needs the last message to be the assistant's or the "
                        "user's");
  }
  return absl::OkStatus();
}

}  // namespace

bool Turn::HasCalls() const {
  const auto calls = fields.find("tool_calls");
  return calls != fields.end() && calls->is_array() && !calls->empty();
}

MarkedText Turn::Text() const {
  const auto parts = fields.find("content");
  if (content) return *content;
  if (parts == fields.end()) return {};
  if (!parts->is_array()) return MarkedText(parts->dump());
  std::vector<std::string> texts;
  for (const OrderedJson& part : *parts) {
    texts.push_back(part.contains("text") ? TextMember(part, "text")
                                          : part.dump());
  }
  return MarkedText(absl::StrJoin(texts, "\n"));
}

void Turn::SetText(std::optional<MarkedText> text) {
  fields.erase("content");
  content = std::move(text);
}

absl::StatusOr<Transcript> ReadTranscript(const Chat& chat) {
  Transcript transcript;
  ABSL_ASSIGN_OR_RETURN(
      OrderedJson tools,
      ParseField(chat.tools_json, "tools_json", OrderedJson::value_t::array));
  if (!tools.empty()) transcript.tools = std::move(tools);
  for (const ChatMessage& message : chat.messages) {
    ABSL_ASSIGN_OR_RETURN(Turn turn,
                          ReadTurn(message, transcript.turns.size()));
    transcript.turns.push_back(std::move(turn));
  }

  OrderedJson& variables = transcript.variables;
  ABSL_ASSIGN_OR_RETURN(variables, ParseField(chat.template_variables_json,
                                              "template_variables_json",
                                              OrderedJson::value_t::object));
  if (variables.contains("messages")) {
    return Invalid("template_variables_json must not set \"messages\"");
  }
  if (std::optional<OrderedJson> given = Take(variables, "tools")) {
    transcript.tools = *std::move(given);
  }
  const std::optional<OrderedJson> continues =
      Take(variables, "continue_final_message");
  if (continues.has_value() && !continues->is_null()) {
    if (!continues->is_boolean()) {
      return InvalidField("continue_final_message", "must be true or false");
    }
    transcript.continues_final_message = continues->get<bool>();
  }
  if (transcript.continues_final_message) {
    ABSL_RETURN_IF_ERROR(CheckContinuable(transcript));
    variables["add_generation_prompt"] = false;
  }
  return transcript;
}

OrderedJson& FunctionOf(OrderedJson& item) {
  const auto inner = item.find("function");
  return inner != item.end() && inner->is_object() ? *inner : item;
}

std::string TextMember(const OrderedJson& object, const char* name) {
  const auto member = object.find(name);
  return member != object.end() && member->is_string()
             ? member->get<std::string>()
             : "";
}

std::string NewMarker() {
  std::random_device device;
  return absl::StrCat("_", std::uniform_int_distribution<uint64_t>()(device),
                      "_");
}

}  // namespace amoeba
