#include "coordinator/prompt/chat_template.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/thread_time.h"
#include "coordinator/prompt/outline.h"
#include "coordinator/prompt/request_error.h"
#include "coordinator/prompt/tool_definitions.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

// After this much processor time for one chat, no further repair is tried.
constexpr absl::Duration kMaxRepairTime = absl::Seconds(2);

Chat ChatWithCall() {
  return {.messages = {{.role = "user", .content = "What is it?"},
                       {.role = "assistant", .extra_json = R"({"tool_calls": [{
              "type": "function", "id": "call00001", "function": {
                "name": "look_up", "arguments": "{\"word\": \"Amoeba\"}"}}]})"},
                       {.role = "tool",
                        .content = "A cell.",
                        .extra_json = R"({"tool_call_id": "call00001"})"}},
          .tools_json = R"([{"type": "function", "function": {
            "name": "look_up", "description": "Looks a word up.",
            "parameters": {"type": "object", "required": ["word"],
              "properties": {
                "word": {"type": "string", "description": "The word."}}}}}])"};
}

absl::Status Refusal(const Omissions& omissions) {
  return InvalidField(omissions.first,
                      "would never reach the model, since the chat template "
                      "does not show it. Leave it out, or start the server "
                      "with --chat-template FILE.");
}

// The start of a reply that the model is to go on with may hold a reasoning
// block. Its tags say no more than a client can through "reasoning_content".
MarkedText WithReasoningTags(const MarkedText& reply,
                             const ReplyFormat& format) {
  const std::string_view open = format.reasoning_open;
  const std::string_view close = format.reasoning_close;
  std::string_view rest = StripLeadingWhitespace(reply.text());
  if (open.empty() || !rest.starts_with(open)) return reply;
  MarkedText marked(reply.text().substr(0, reply.text().size() - rest.size()));
  for (const std::string_view tag : {open, close}) {
    const size_t at = rest.find(tag);
    if (at == std::string_view::npos) break;
    marked.Append(reply, rest.substr(0, at));
    marked.AppendTrusted(tag);
    rest.remove_prefix(at + tag.size());
  }
  marked.Append(reply, rest);
  return marked;
}

// Finds the repairs that one chat needs, by trying them on its outline.
class Repairer {
 public:
  // Only omissions of the `wanted` parts count.
  Repairer(const TranscriptWriter& writer, const TemplateDialect& dialect,
           int wanted)
      : writer_(writer), dialect_(dialect), wanted_(wanted) {}

  // If the template fails whatever is done, the messages stay as they are, so
  // that the client gets the template's word on its own chat.
  absl::Status Run(Transcript& real) const {
    Outline outline(real);
    std::optional<Omissions> found = Try(outline, outline.transcript());
    if (!found && !real.tools.empty()) {
      FitTools(real.tools, [&](const OrderedJson& tools) {
        return !HasTime() || Accepts(tools, real.variables);
      });
      outline = Outline(real);
      found = Try(outline, outline.transcript());
    }
    if (IsWhole(found)) return absl::OkStatus();

    std::optional<Omissions> unrepaired = found;
    std::vector<Repair> chosen;
    Transcript repaired = outline.transcript();
    for (const Repair& repair : Repairs()) {
      if (IsWhole(found) || !HasTime()) break;
      if (found && (found->parts & repair.cures) == 0) continue;
      if (!repair.apply(dialect_, repaired)) continue;
      chosen.push_back(repair);
      found = Try(outline, repaired);
      if (found) unrepaired = found;
    }
    if (!IsWhole(found)) {
      return unrepaired ? Refusal(*unrepaired) : absl::OkStatus();
    }
    DropNeedless(outline, chosen);
    for (const Repair& repair : chosen) repair.apply(dialect_, real);
    return absl::OkStatus();
  }

 private:
  bool HasTime() const { return ThreadTime() < deadline_; }

  bool IsWhole(const std::optional<Omissions>& found) const {
    return found && (found->parts & wanted_) == 0;
  }

  // Returns nothing if the template fails.
  std::optional<Omissions> Try(const Outline& outline,
                               const Transcript& transcript) const {
    const absl::StatusOr<MarkedText> text = writer_.Write(transcript);
    if (!text.ok()) return std::nullopt;
    return outline.FindOmissions(text->text());
  }

  bool Accepts(const OrderedJson& tools, const OrderedJson& variables) const {
    return writer_
        .Write(
            {.turns = {{.role = "user", .content = MarkedText::Trusted("Hi")}},
             .tools = tools,
             .variables = variables})
        .ok();
  }

  // A failure does not say which repair it needs, so some were guesses. The
  // last one was not.
  void DropNeedless(const Outline& outline, std::vector<Repair>& chosen) const {
    for (auto i = std::ssize(chosen) - 2; i >= 0 && HasTime(); --i) {
      std::vector<Repair> fewer = chosen;
      fewer.erase(fewer.begin() + i);
      Transcript repaired = outline.transcript();
      for (const Repair& repair : fewer) repair.apply(dialect_, repaired);
      if (IsWhole(Try(outline, repaired))) chosen = std::move(fewer);
    }
  }

  const TranscriptWriter& writer_;
  const TemplateDialect& dialect_;
  const int wanted_;
  const absl::Duration deadline_ = ThreadTime() + kMaxRepairTime;
};

}  // namespace

ChatTemplate::ChatTemplate(
    std::string source, std::unique_ptr<const jinja::Template> parsed,
    const std::map<std::string, std::string>& special_tokens)
    : writer_(std::move(parsed), special_tokens),
      dialect_{.source = std::move(source)} {
  dialect_.reply = ReplyFormat::OfTemplate(dialect_.source);
  FindDialect();
  shows_messages_ = ShowsAll({"user", "assistant", "user"});
  shows_first_system_message_ =
      ShowsAll({"system", "user"}) &&
      ShowsAll({"system", "user", "assistant", "user"});
}

void ChatTemplate::FindDialect() {
  const Transcript probe = *ReadTranscript(ChatWithCall());
  for (const bool null_content : {false, true}) {
    for (const bool arguments_as_text : {false, true}) {
      TemplateDialect dialect = dialect_;
      dialect.null_content = null_content;
      dialect.arguments_as_text = arguments_as_text;
      Transcript transcript = probe;
      TranslateToDialect(dialect, transcript);
      // The wrong form fails, is left out, or has its quotes spoilt.
      const absl::StatusOr<MarkedText> written = writer_.Write(transcript);
      if (!written.ok()) continue;
      const std::string& text = written->text();
      if (absl::StrContains(text, "Amoeba") &&
          !absl::StrContains(text, "Amoeba\\") &&
          !absl::StrContains(text, "Amoeba'")) {
        dialect_ = std::move(dialect);
        return;
      }
    }
  }
  // Other templates may only have refused this chat, and get repairs as needed.
  dialect_.calls_in_content = dialect_.reply.calls == CallSyntax::kGranite;
}

bool ChatTemplate::ShowsAll(
    std::initializer_list<std::string_view> roles) const {
  Transcript chat;
  for (const std::string_view role : roles) {
    chat.turns.push_back(
        {.role = std::string(role), .content = MarkedText::Trusted("Hi")});
  }
  const Outline outline(chat);
  Transcript transcript = outline.transcript();
  absl::StatusOr<MarkedText> text = writer_.Write(transcript);
  if (!text.ok()) {
    transcript.tools = OrderedJson::array();
    text = writer_.Write(transcript);
  }
  return text.ok() && outline.FindOmissions(text->text()).parts == 0;
}

bool ChatTemplate::IsPlain(const Transcript& transcript) const {
  std::span<const Turn> turns = transcript.turns;
  if (shows_first_system_message_ && !turns.empty() &&
      turns.front().role == "system" && turns.back().role == "user") {
    turns = turns.subspan(1);
  }
  return transcript.tools.empty() &&
         std::ranges::all_of(turns, [](const Turn& turn) {
           return (turn.role == "user" || turn.role == "assistant") &&
                  !turn.fields.contains("tool_calls");
         });
}

absl::StatusOr<MarkedText> ChatTemplate::RenderWhole(
    Transcript transcript) const {
  absl::Duration start = ThreadTime();
  // A template that has run out of time would do so again.
  const auto is_final = [&](const absl::StatusOr<MarkedText>& text) {
    return text.ok() || ThreadTime() - start >= kMaxRenderTime;
  };
  if (IsPlain(transcript)) {
    absl::StatusOr<MarkedText> text = writer_.Write(transcript);
    if (is_final(text)) return text;
  }
  ABSL_RETURN_IF_ERROR(
      Repairer(writer_, dialect_, shows_messages_ ? kEveryPart : kToolPart)
          .Run(transcript));
  start = ThreadTime();
  absl::StatusOr<MarkedText> text = writer_.Write(transcript);
  if (is_final(text)) return text;
  absl::StatusOr<MarkedText> again =
      writer_.Write(transcript, /*hide_markup=*/true);
  return std::move(again.ok() ? again : text);
}

absl::StatusOr<MarkedText> ChatTemplate::Render(Transcript transcript,
                                                bool translate) const {
  if (translate) TranslateToDialect(dialect_, transcript);
  if (!transcript.continues_final_message) {
    return RenderWhole(std::move(transcript));
  }
  // As in transformers, the prompt is cut where a marker after the message
  // lands, and the space after it shows whether the template trims.
  const std::string marker = NewMarker();
  MarkedText message = transcript.turns.back().Text();
  if (transcript.turns.back().role == "assistant") {
    message = WithReasoningTags(message, dialect_.reply);
  }
  const std::string words(
      StripTrailingWhitespace(StripLeadingWhitespace(message.text())));
  message.Append(marker + " ");
  transcript.turns.back().SetText(std::move(message));
  ABSL_ASSIGN_OR_RETURN(const MarkedText text,
                        RenderWhole(std::move(transcript)));
  const std::string_view whole = text.text();
  const size_t end = whole.rfind(marker);
  std::string_view kept = whole.substr(0, end);
  if (end == std::string_view::npos ||
      !StripTrailingWhitespace(kept).ends_with(words)) {
    return InvalidField("continue_final_message",
                        "cannot be obeyed, since the chat template drops or "
                        "rewrites part of the last message. Leave its "
                        "reasoning out, or send the prompt as text.");
  }
  if (!whole.substr(end + marker.size()).starts_with(' ')) {
    kept = StripTrailingWhitespace(kept);
  }
  return text.Part(kept);
}

}  // namespace amoeba
