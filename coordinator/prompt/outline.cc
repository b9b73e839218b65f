#include "coordinator/prompt/outline.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

ChatPart PartOf(const Turn& turn) {
  if (turn.IsInstruction()) return kInstructionPart;
  if (turn.role == "tool") return kResultPart;
  return turn.HasCalls() ? kPreamblePart : kMessagePart;
}

}  // namespace

Outline::Outline(const Transcript& real)
    : transcript_{.tools = real.tools,
                  .variables = real.variables,
                  .in_dialect = real.in_dialect} {
  for (size_t i = 0; real.tools.is_array() && i < real.tools.size(); ++i) {
    OrderedJson& function = FunctionOf(transcript_.tools[i]);
    const std::string name = TextMember(function, "name");
    if (!name.empty()) function["name"] = name + NewTag(kToolPart, "tools");
  }
  for (size_t i = 0; i < real.turns.size(); ++i) {
    transcript_.turns.push_back(
        OutlineTurn(real.turns[i], absl::StrCat("messages[", i, "]")));
  }
}

Omissions Outline::FindOmissions(std::string_view rendered) const {
  std::vector<bool> seen(tagged_.size());
  for (size_t at = rendered.find(marker_); at != std::string_view::npos;
       at = rendered.find(marker_)) {
    rendered.remove_prefix(at + marker_.size());
    size_t number = seen.size();
    std::from_chars(rendered.data(), rendered.data() + rendered.size(), number);
    if (number < seen.size()) seen[number] = true;
  }
  Omissions omissions;
  for (size_t i = 0; i < seen.size(); ++i) {
    if (seen[i]) continue;
    if (omissions.parts == 0) omissions.first = tagged_[i].place;
    omissions.parts |= tagged_[i].part;
  }
  return omissions;
}

std::string Outline::NewTag(ChatPart part, std::string place) {
  tagged_.push_back({part, std::move(place)});
  return absl::StrCat(marker_, tagged_.size() - 1, "_");
}

Turn Outline::OutlineTurn(const Turn& real, const std::string& place) {
  Turn turn = {.role = real.role, .fields = real.fields};
  const auto has_text = [](const OrderedJson& part) {
    return TextMember(part, "type") == "text" &&
           !absl::StripAsciiWhitespace(TextMember(part, "text")).empty();
  };
  if (real.content) {
    const std::string& text = real.content->text();
    turn.content.emplace(absl::StripAsciiWhitespace(text).empty()
                             ? text
                             : NewTag(PartOf(real), place));
  } else if (const auto parts = turn.fields.find("content");
             parts != turn.fields.end() && parts->is_array()) {
    const auto part = std::find_if(parts->begin(), parts->end(), has_text);
    if (part != parts->end()) (*part)["text"] = NewTag(PartOf(real), place);
  }
  // Reasoning may be dropped, and a template may refuse the markup in it.
  for (const char* name : {"reasoning_content", "reasoning", "thinking"}) {
    if (!TextMember(turn.fields, name).empty()) turn.fields[name] = "Hm.";
  }
  if (turn.HasCalls()) {
    OrderedJson& calls = turn.fields["tool_calls"];
    for (size_t i = 0; i < calls.size(); ++i) {
      TagCall(calls[i], absl::StrCat(place, ".tool_calls[", i, "]"));
    }
  }
  return turn;
}

// The arguments keep their type, which a template may refuse.
void Outline::TagCall(OrderedJson& call, std::string place) {
  OrderedJson& function = FunctionOf(call);
  if (!function.is_object()) return;
  const std::string tag = NewTag(kCallPart, std::move(place));
  const OrderedJson tagged = {{"text", tag}};
  const auto arguments = function.find("arguments");
  if (arguments != function.end() && arguments->is_object()) {
    *arguments = tagged;
  } else if (arguments != function.end() && arguments->is_string()) {
    *arguments = tagged.dump();
  } else {
    function["name"] = TextMember(function, "name") + tag;
  }
}

}  // namespace amoeba
