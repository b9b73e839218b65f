#include "coordinator/prompt/transcript_writer.h"

#include <algorithm>
#include <charconv>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace amoeba {
namespace {

// Templates such as GLM-4's build a control token around the role.
constexpr std::string_view kKnownRoles[] = {
    "system", "developer", "user",    "assistant",
    "tool",   "function",  "ipython", "observation"};

// The starts of the tags at which templates cut reasoning out of a reply.
constexpr std::string_view kReasoningTags[] = {"</think", "<channel",
                                               "<|channel"};

// How a turn's calls begin, and what stands around the text that a model writes
// before them. The first that is found counts.
struct CallOpener {
  std::string_view markup;
  std::string_view before_text;
  std::string_view after_text;
};
constexpr CallOpener kCallOpeners[] = {
    {"<|start|>assistant to=",
     "<|start|>assistant<|channel|>commentary<|message|>", "<|end|>"},
    {"[TOOL_CALLS]", "", ""},
    {"<｜tool▁calls▁begin｜>", "", ""},
    {"<｜tool▁call▁begin｜>", "", ""},
    {"<tool_call>", "", "\n"}};
// From the start of an opener to the name of the first call.
constexpr size_t kMaxOpenerBytes = 128;

// Appends `part` of `text`, which ends where a turn's first call is named.
void AppendWithPreamble(const MarkedText& text, std::string_view part,
                        const MarkedText& preamble, MarkedText& out) {
  const size_t skipped = part.size() - std::min(part.size(), kMaxOpenerBytes);
  for (const CallOpener& opener : kCallOpeners) {
    const size_t found = part.substr(skipped).rfind(opener.markup);
    if (found == std::string_view::npos) continue;
    out.Append(text, part.substr(0, skipped + found));
    out.AppendTrusted(opener.before_text);
    out.Append(preamble);
    out.AppendTrusted(opener.after_text);
    part.remove_prefix(skipped + found);
    break;
  }
  out.Append(text, part);
}

// Turns messages into a template's variable. Where the result needs an edit, it
// leaves a note in them that the template copies: a marker and a number.
class Messages {
 public:
  explicit Messages(bool hide_markup) : hide_markup_(hide_markup) {}

  // `turn` outlives this object.
  OrderedJson ToJson(const Turn& turn) {
    const bool is_known = std::ranges::count(kKnownRoles, turn.role) > 0;
    OrderedJson message = {
        {"role", is_known
                     ? jinja::MarkedVariable(MarkedText::Trusted(turn.role))
                     : OrderedJson(turn.role)},
        {"content", Content(turn)}};
    message.update(turn.fields);
    if (hide_markup_ && !TextMember(message, "thinking").empty()) {
      message["thinking"] = Hide(TextMember(message, "thinking"), "<");
    }
    if (turn.preamble && turn.HasCalls()) {
      OrderedJson& function = FunctionOf(message["tool_calls"][0]);
      preambles_.push_back(&*turn.preamble);
      if (function.is_object()) {
        function["name"] =
            Note(preambles_.size()) + TextMember(function, "name");
      }
    }
    return message;
  }

  // Removes the notes, and puts the preambles in.
  MarkedText Finish(MarkedText text) {
    if (marker_.empty()) return text;
    MarkedText out;
    std::string_view rest = text.text();
    for (size_t at = rest.find(marker_); at != std::string_view::npos;
         at = rest.find(marker_)) {
      const std::string_view before = rest.substr(0, at);
      rest.remove_prefix(at + marker_.size());
      size_t number = 0;
      const char* end =
          std::from_chars(rest.data(), rest.data() + rest.size(), number).ptr;
      rest.remove_prefix(std::min<size_t>(end + 1 - rest.data(), rest.size()));
      // A template may name the call again, at its result.
      const MarkedText* preamble =
          number >= 1 && number <= preambles_.size()
              ? std::exchange(preambles_[number - 1], nullptr)
              : nullptr;
      if (preamble != nullptr) {
        AppendWithPreamble(text, before, *preamble, out);
      } else {
        out.Append(text, before);
      }
    }
    out.Append(text, rest);
    return out;
  }

 private:
  OrderedJson Content(const Turn& turn) {
    if (!turn.content) return nullptr;
    // Templates take all before </think> for reasoning, and may drop it. That
    // is wrong where the reasoning has come by itself.
    const bool is_answer =
        !TextMember(turn.fields, "reasoning_content").empty();
    if (!hide_markup_ && !is_answer)
      return jinja::MarkedVariable(*turn.content);
    return jinja::MarkedVariable(
        turn.content->MapRuns([&](std::string_view run) {
          if (hide_markup_) return Hide(run, "<");
          std::string text(run);
          for (const std::string_view tag : kReasoningTags)
            text = Hide(text, tag);
          return text;
        }));
  }

  std::string Hide(std::string_view text, std::string_view start) {
    if (!absl::StrContains(text, start)) return std::string(text);
    return absl::StrReplaceAll(text, {{start, absl::StrCat(start, Note(0))}});
  }

  // Zero only breaks up markup. Other numbers are those of preambles.
  std::string Note(size_t number) {
    if (marker_.empty()) marker_ = NewMarker();
    return absl::StrCat(marker_, number, "_");
  }

  const bool hide_markup_;
  std::string marker_;
  std::vector<const MarkedText*> preambles_;
};

}  // namespace

bool TakesPreambles(std::string_view source) {
  return std::ranges::any_of(kCallOpeners, [&](const CallOpener& opener) {
    return absl::StrContains(source, opener.markup);
  });
}

TranscriptWriter::TranscriptWriter(
    std::unique_ptr<const jinja::Template> parsed,
    const std::map<std::string, std::string>& special_tokens)
    : parsed_(std::move(parsed)),
      defaults_({{"documents", nullptr}, {"add_generation_prompt", true}}) {
  for (const auto& [name, text] : special_tokens) {
    defaults_[name] = jinja::MarkedVariable(MarkedText::Trusted(text));
  }
}

absl::StatusOr<MarkedText> TranscriptWriter::Write(const Transcript& transcript,
                                                   bool hide_markup) const {
  OrderedJson variables = defaults_;
  variables.update(transcript.variables);
  variables["tools"] = transcript.tools;
  Messages messages(hide_markup);
  OrderedJson& list = variables["messages"] = OrderedJson::array();
  for (const Turn& turn : transcript.turns) {
    list.push_back(messages.ToJson(turn));
  }
  ABSL_ASSIGN_OR_RETURN(MarkedText text,
                        parsed_->RenderMarked(variables, kMaxRenderTime));
  return messages.Finish(std::move(text));
}

}  // namespace amoeba
