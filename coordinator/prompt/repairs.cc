#include "coordinator/prompt/repairs.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "coordinator/prompt/outline.h"
#include "coordinator/prompt/request_json.h"
#include "coordinator/prompt/tool_definitions.h"
#include "coordinator/prompt/transcript_writer.h"

namespace amoeba {
namespace {

// Mistral's templates refuse ids of any other length.
constexpr size_t kCallIdLetters = 9;

MarkedText Paragraphs(MarkedText first, const MarkedText& second) {
  if (!first.text().empty() && !second.text().empty()) first.Append("\n\n");
  first.Append(second);
  return first;
}

OrderedJson ConvertArguments(const TemplateDialect& dialect,
                             OrderedJson arguments) {
  if (!arguments.is_string()) {
    if (arguments.is_object() && !dialect.arguments_as_text) return arguments;
    arguments = arguments.is_null() ? "" : arguments.dump();
  }
  const auto& text = arguments.get_ref<const std::string&>();
  const std::string_view bare = absl::StripAsciiWhitespace(text);
  if (bare.empty() || bare == "null") {
    return dialect.arguments_as_text ? "{}" : OrderedJson::object();
  }
  if (dialect.arguments_as_text) return arguments;
  absl::StatusOr<OrderedJson> parsed = ParseRequestJson(text, "it");
  if (parsed.ok() && parsed->is_object()) return *std::move(parsed);
  // The model should see what went wrong, and the template needs an object.
  return {{"invalid_arguments", std::move(arguments)}};
}

// Leaves a turn with only its calls and its reasoning.
void ClearContent(const TemplateDialect& dialect, Turn& turn) {
  turn.SetText(dialect.null_content ? std::nullopt
                                    : std::optional(MarkedText()));
  // Its template has another name for it, and refuses it beside content.
  if (dialect.reply.calls == CallSyntax::kHarmony &&
      turn.fields.contains("reasoning_content")) {
    turn.fields["thinking"] = TextMember(turn.fields, "reasoning_content");
  }
}

// What a turn with calls says, wherever that has been put.
MarkedText TakeText(Turn& turn) {
  return std::exchange(turn.preamble, std::nullopt).value_or(turn.Text());
}

void MoveCallsToContent(const TemplateDialect& dialect, Turn& turn) {
  OrderedJson functions = OrderedJson::array();
  for (OrderedJson& call : turn.fields["tool_calls"]) {
    functions.push_back(FunctionOf(call));
  }
  turn.fields.erase("tool_calls");
  MarkedText text = TakeText(turn);
  if (dialect.reply.calls == CallSyntax::kGranite) {
    text.AppendTrusted("<|tool_call|>");
  } else if (!text.text().empty()) {
    text.Append("\n");
  }
  text.Append(functions.dump());
  turn.SetText(std::move(text));
}

void TranslateTurn(const TemplateDialect& dialect, Turn& turn) {
  if (const std::string reasoning = TextMember(turn.fields, "reasoning");
      !reasoning.empty() &&
      TextMember(turn.fields, "reasoning_content").empty()) {
    turn.fields["reasoning_content"] = reasoning;
  }
  if (!turn.HasCalls()) {
    // Templates ask whether the member is there.
    turn.fields.erase("tool_calls");
    if (!turn.content && !turn.fields.contains("content")) {
      turn.content.emplace();
    }
    return;
  }
  for (OrderedJson& call : turn.fields["tool_calls"]) {
    if (!call.is_object()) continue;
    if (call.contains("function")) call.emplace("type", "function");
    OrderedJson& arguments = FunctionOf(call)["arguments"];
    arguments = ConvertArguments(dialect, std::move(arguments));
  }
  if (dialect.calls_in_content) {
    MoveCallsToContent(dialect, turn);
  } else if (turn.Text().text().empty()) {
    ClearContent(dialect, turn);
  }
}

bool RenameDeveloper(const TemplateDialect& /*dialect*/,
                     Transcript& transcript) {
  bool changed = false;
  for (Turn& turn : transcript.turns) {
    if (turn.role != "developer") continue;
    turn.role = "system";
    changed = true;
  }
  return changed;
}

// Removes the system and developer messages, and returns their text.
MarkedText TakeInstructions(std::vector<Turn>& turns) {
  MarkedText text;
  for (const Turn& turn : turns) {
    if (turn.IsInstruction()) text = Paragraphs(std::move(text), turn.Text());
  }
  std::erase_if(turns, [](const Turn& turn) { return turn.IsInstruction(); });
  return text;
}

bool MergeInstructions(const TemplateDialect& /*dialect*/,
                       Transcript& transcript) {
  std::vector<Turn>& turns = transcript.turns;
  if (std::ranges::none_of(turns | std::views::drop(1), &Turn::IsInstruction)) {
    return false;
  }
  Turn merged = {.role = "system", .content = TakeInstructions(turns)};
  turns.insert(turns.begin(), std::move(merged));
  return true;
}

bool DescribeTools(const TemplateDialect& dialect, Transcript& transcript) {
  if (dialect.reply.calls != CallSyntax::kDeepSeek ||
      transcript.tools.empty()) {
    return false;
  }
  const absl::StatusOr<MarkedText> tools =
      DescribeDeepSeekTools(transcript.tools, dialect.source);
  if (!tools.ok()) return false;
  std::vector<Turn>& turns = transcript.turns;
  Turn merged = {.role = "system",
                 .content = Paragraphs(TakeInstructions(turns), *tools)};
  turns.insert(turns.begin(), std::move(merged));
  transcript.tools = nullptr;
  return true;
}

bool MoveInstructionsToUser(const TemplateDialect& dialect,
                            Transcript& transcript) {
  std::vector<Turn>& turns = transcript.turns;
  if (std::ranges::none_of(turns, &Turn::IsInstruction)) return false;
  MarkedText text = TakeInstructions(turns);
  Turn* user = nullptr;
  for (Turn& turn : turns) {
    // Mistral's models expect them in the last one.
    const bool is_better =
        user == nullptr || dialect.reply.calls == CallSyntax::kMistral;
    if (turn.role == "user" && is_better) user = &turn;
  }
  if (user == nullptr) user = &*turns.insert(turns.begin(), {.role = "user"});
  user->SetText(Paragraphs(std::move(text), user->Text()));
  return true;
}

// For a template that loops over the tools even if there are none.
bool GiveEmptyTools(const TemplateDialect& /*dialect*/,
                    Transcript& transcript) {
  if (!transcript.tools.is_null()) return false;
  transcript.tools = OrderedJson::array();
  return true;
}

// A call, or a result that answers none.
struct CallPlace {
  std::string name;
  int in_chat;  // Counts only those that are renamed.
  int in_turn;
};

// Gives new ids to the calls, and to the results that answer them. An id
// depends on nothing later, so a chat's prefix stays the same as it grows.
// Returns whether any did not pass `is_valid`.
bool RenameIds(Transcript& transcript,
               absl::FunctionRef<bool(std::string_view)> is_valid,
               absl::FunctionRef<std::string(const CallPlace&)> new_id) {
  int renamed = 0;
  std::multimap<std::string, std::string> unanswered;  // By the client's id.
  for (Turn& turn : transcript.turns) {
    if (turn.HasCalls()) {
      unanswered.clear();
      for (OrderedJson& call : turn.fields["tool_calls"]) {
        const std::string id = TextMember(call, "id");
        if (!call.is_object() || is_valid(id)) continue;
        const CallPlace place = {TextMember(FunctionOf(call), "name"),
                                 renamed++,
                                 static_cast<int>(unanswered.size())};
        call["id"] = unanswered.emplace(id, new_id(place))->second;
      }
    } else if (turn.role == "tool") {
      const std::string id = TextMember(turn.fields, "tool_call_id");
      if (is_valid(id)) continue;
      const auto call = unanswered.lower_bound(id);
      const bool is_found = call != unanswered.end() && call->first == id;
      turn.fields["tool_call_id"] =
          is_found ? call->second
                   : new_id({TextMember(turn.fields, "name"), renamed++, 0});
      if (is_found) unanswered.erase(call);
    }
  }
  return renamed > 0;
}

bool RenameCallIds(const TemplateDialect& /*dialect*/, Transcript& transcript) {
  return RenameIds(
      transcript,
      [](std::string_view id) { return id.size() == kCallIdLetters; },
      [](const CallPlace& call) {
        return absl::StrFormat("c%08d", call.in_chat);
      });
}

// Kimi reads a call's name from its id, and writes its next ids alike. Its
// first template makes the ids of calls itself, and counts within each turn.
void GiveKimiIds(const TemplateDialect& dialect, Transcript& transcript) {
  const bool by_turn = absl::StrContains(dialect.source, "':' + loop.index0");
  RenameIds(
      transcript, [](std::string_view /*id*/) { return false; },
      [&](const CallPlace& call) {
        return absl::StrFormat("functions.%s:%d", call.name,
                               by_turn ? call.in_turn : call.in_chat);
      });
}

// A reply can be empty, or all reasoning.
bool FillEmptyReplies(const TemplateDialect& /*dialect*/,
                      Transcript& transcript) {
  bool changed = false;
  for (Turn& turn : transcript.turns) {
    if (turn.role != "assistant" || turn.HasCalls()) continue;
    if (!turn.Text().text().empty()) continue;
    turn.SetText(MarkedText::Trusted(" "));
    changed = true;
  }
  return changed;
}

bool MakePreambles(const TemplateDialect& dialect, Transcript& transcript) {
  if (!TakesPreambles(dialect.source)) return false;
  bool changed = false;
  for (Turn& turn : transcript.turns) {
    if (!turn.HasCalls() || turn.Text().text().empty()) continue;
    turn.preamble = turn.Text();
    ClearContent(dialect, turn);
    changed = true;
  }
  return changed;
}

// Appends a turn for each call of `turn`, and after each its result. Results
// without a call's id go to the calls in order, and the rest follow.
void AppendCallsInTurn(const TemplateDialect& dialect, Turn turn,
                       std::span<Turn> results, std::vector<Turn>& out) {
  const OrderedJson calls = std::move(turn.fields["tool_calls"]);
  std::map<std::string, size_t> by_id;
  for (size_t i = 0; i < calls.size(); ++i) {
    by_id.emplace(TextMember(calls[i], "id"), i);
  }
  // Repeated ids tell nothing.
  if (by_id.size() < calls.size()) by_id.clear();
  std::vector<std::vector<Turn>> answers(calls.size());
  for (size_t i = 0; i < results.size(); ++i) {
    const auto call = by_id.find(TextMember(results[i].fields, "tool_call_id"));
    answers[call != by_id.end() ? call->second : std::min(i, calls.size() - 1)]
        .push_back(std::move(results[i]));
  }
  for (size_t i = 0; i < calls.size(); ++i) {
    Turn next = {.role = turn.role};
    ClearContent(dialect, next);
    turn.fields["tool_calls"] = OrderedJson::array({calls[i]});
    out.push_back(std::exchange(turn, std::move(next)));
    std::ranges::move(answers[i], std::back_inserter(out));
  }
}

bool SeparateCalls(const TemplateDialect& dialect, Transcript& transcript) {
  std::vector<Turn> turns = std::exchange(transcript.turns, {});
  for (auto turn = turns.begin(); turn != turns.end();) {
    if (!turn->HasCalls() || turn->fields["tool_calls"].size() == 1) {
      transcript.turns.push_back(std::move(*turn++));
      continue;
    }
    const auto end = std::find_if(turn + 1, turns.end(), [](const Turn& next) {
      return next.role != "tool";
    });
    AppendCallsInTurn(dialect, std::move(*turn), {turn + 1, end},
                      transcript.turns);
    turn = end;
  }
  return transcript.turns.size() > turns.size();
}

// For a template whose user may speak only after a reply without calls.
bool CloseInterruptedTurns(const TemplateDialect& /*dialect*/,
                           Transcript& transcript) {
  std::vector<Turn> turns = std::exchange(transcript.turns, {});
  bool is_open = false;
  for (Turn& turn : turns) {
    if (is_open && turn.role == "user") {
      transcript.turns.push_back(
          {.role = "assistant", .content = MarkedText::Trusted(" ")});
    }
    is_open = turn.HasCalls() || turn.role == "tool";
    transcript.turns.push_back(std::move(turn));
  }
  return transcript.turns.size() > turns.size();
}

bool SeparateContent(const TemplateDialect& dialect, Transcript& transcript) {
  std::vector<Turn> turns = std::exchange(transcript.turns, {});
  for (Turn& turn : turns) {
    if (turn.HasCalls() && (turn.preamble || !turn.Text().text().empty())) {
      transcript.turns.push_back(
          {.role = turn.role, .content = TakeText(turn)});
      ClearContent(dialect, turn);
    }
    transcript.turns.push_back(std::move(turn));
  }
  return transcript.turns.size() > turns.size();
}

// Roles may have to alternate, so each turn that `rewrite` changes is joined
// with its neighbours of the same role.
bool RewriteTurns(Transcript& transcript,
                  absl::FunctionRef<bool(Turn&)> rewrite) {
  std::vector<Turn>& out = transcript.turns;
  bool changed_any = false;
  bool changed_last = false;
  for (Turn& turn : std::exchange(out, {})) {
    const bool changed = rewrite(turn);
    if ((changed || changed_last) && !out.empty() &&
        out.back().role == turn.role) {
      Turn& last = out.back();
      last.SetText(Paragraphs(
          last.content ? *std::move(last.content) : last.Text(), turn.Text()));
    } else {
      out.push_back(std::move(turn));
    }
    changed_last = changed;
    changed_any |= changed;
  }
  return changed_any;
}

bool SpellCalls(const TemplateDialect& dialect, Transcript& transcript) {
  return RewriteTurns(transcript, [&](Turn& turn) {
    if (!turn.HasCalls()) return false;
    MoveCallsToContent(dialect, turn);
    return true;
  });
}

bool MoveResultsToUser(const TemplateDialect& /*dialect*/,
                       Transcript& transcript) {
  return RewriteTurns(transcript, [](Turn& turn) {
    if (turn.role != "tool") return false;
    turn = {.role = "user",
            .content =
                Paragraphs(MarkedText::Trusted("Tool result:"), turn.Text())};
    return true;
  });
}

constexpr Repair kRepairs[] = {
    {kEveryPart & ~kToolPart, TranslateToDialect},
    {kInstructionPart, RenameDeveloper},
    {kInstructionPart, MergeInstructions},
    {kToolPart, DescribeTools},
    {kInstructionPart | kToolPart, MoveInstructionsToUser},
    {0, GiveEmptyTools},
    {0, RenameCallIds},
    {0, FillEmptyReplies},
    {kPreamblePart | kCallPart, MakePreambles},
    {kCallPart | kResultPart, SeparateCalls},
    {0, CloseInterruptedTurns},
    {kPreamblePart | kCallPart, SeparateContent},
    {kPreamblePart | kCallPart, SpellCalls},
    {kResultPart, MoveResultsToUser}};

}  // namespace

bool TranslateToDialect(const TemplateDialect& dialect,
                        Transcript& transcript) {
  if (std::exchange(transcript.in_dialect, true)) return false;
  for (Turn& turn : transcript.turns) TranslateTurn(dialect, turn);
  if (dialect.reply.calls == CallSyntax::kKimi)
    GiveKimiIds(dialect, transcript);
  if (!absl::StrContains(dialect.source, "developer")) {
    RenameDeveloper(dialect, transcript);
  }
  return true;
}

std::span<const Repair> Repairs() { return kRepairs; }

}  // namespace amoeba
