#include "coordinator/constraint/call_grammar.h"

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "coordinator/constraint/schema_grammar.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

// One way to spell a block of calls. All but `opener` are EBNF.
struct Block {
  std::string_view opener;
  std::string_view call;  // $0 is the tool's name, and $1 its arguments.
  std::string_view calls =
      "$0";  // What follows the opener, with $0 for the calls.
  std::string_view separator;  // Empty if a block has only one.
};

struct Spelling {
  std::vector<Block> blocks;
  Notation arguments = JsonNotation();
  // Other openers that the parser takes, which would get past the grammar.
  std::vector<std::string_view> excluded;
  bool blocks_repeat = false;
};

constexpr std::string_view kJsonCall =
    R"("{" gap "\"name\": \"" $0 "\"," gap "\"arguments\": " $1 gap "}")";
constexpr std::string_view kJsonList = R"(" "? breaks "[" item_gap $0 gap "]")";
constexpr std::string_view kComma = R"("," item_gap)";
constexpr Notation::List kBare = {R"("")", R"("")", R"("")", R"("")"};

Notation Xml(std::string_view member, std::vector<std::string_view> tags,
             std::string_view json_member = "") {
  return {.object = kBare,
          .member = member,
          .tags = std::move(tags),
          .json_member = json_member.empty() ? member : json_member};
}

Spelling DeepSeekMarkup() {
  constexpr std::string_view kCall =
      R"("<｜DSML｜invoke name=\"" $0 "\">\n" $1 breaks "</｜DSML｜invoke>\n")";
  return {
      {{"<｜DSML｜function_calls>", kCall,
        R"("\n" $0 "</｜DSML｜function_calls>")", R"("")"},
       {"<｜DSML｜tool_calls>", kCall, R"("\n" $0 "</｜DSML｜tool_calls>")",
        R"("")"}},
      Xml(R"("<｜DSML｜parameter name=\"" $0 "\" string=\"true\">" $1 "</｜DSML｜parameter>\n")",
          {"<｜DSML｜", "</｜DSML｜"},
          R"("<｜DSML｜parameter name=\"" $0 "\" string=\"false\">" $1 "</｜DSML｜parameter>\n")")};
}

Spelling SpellingOf(CallSyntax syntax) {
  switch (syntax) {
    case CallSyntax::kQwenXml:
      return {{{"<tool_call>",
                R"("\n<function=" $0 ">\n" $1 "</function>\n</tool_call>")"}},
              Xml(R"("<parameter=" $0 ">\n" $1 "\n</parameter>\n")",
                  {"<parameter=", "</parameter>", "<function=", "</function>",
                   "</tool_call>"}),
              {"<function="},
              true};
    case CallSyntax::kGlm:
      return {
          {{"<tool_call>", R"($0 breaks $1 "</tool_call>")"}},
          Xml(R"("<arg_key>" $0 "</arg_key>" breaks "<arg_value>" $1 "</arg_value>" breaks)",
              {"<arg_key>", "</arg_value>", "<tool_call>", "</tool_call>"}),
          {},
          true};
    case CallSyntax::kGranite:
      return {{{"<|tool_call|>", kJsonCall, kJsonList, kComma},
               {"<tool_call>", kJsonCall, kJsonList, kComma}}};
    case CallSyntax::kMistral:
      return {
          {{"[TOOL_CALLS]", kJsonCall, kJsonList, kComma},
           {"[TOOL_CALLS]", R"($0 ("[CALL_ID]" [a-zA-Z0-9]{9})? "[ARGS]" $1)",
            "$0", R"("[TOOL_CALLS]")"}}};
    case CallSyntax::kNemotron:
      return {{{"<TOOLCALL>", kJsonCall,
                R"("[" item_gap $0 gap "]</TOOLCALL>")", kComma}}};
    case CallSyntax::kDeepSeek:
      return {
          {{"<｜tool▁calls▁begin｜>",
            R"("<｜tool▁call▁begin｜>" ($0 "<｜tool▁sep｜>" $1 | "function<｜tool▁sep｜>" $0 "\n```json\n" $1 "\n```") "<｜tool▁call▁end｜>")",
            R"($0 "<｜tool▁calls▁end｜>")", "breaks"}}};
    case CallSyntax::kDeepSeekMarkup:
      return DeepSeekMarkup();
    case CallSyntax::kKimi:
      return {
          {{"<|tool_calls_section_begin|>",
            R"("<|tool_call_begin|>functions." $0 ":" [0-9]{1,5} "<|tool_call_argument_begin|>" $1 "<|tool_call_end|>")",
            R"($0 "<|tool_calls_section_end|>")", R"("")"}}};
    case CallSyntax::kMiniMax:
      return {{{"<minimax:tool_call>",
                R"("<invoke name=\"" $0 "\">\n" $1 "</invoke>\n")",
                R"("\n" $0 "</minimax:tool_call>")", R"("")"}},
              Xml(R"("<parameter name=\"" $0 "\">" $1 "</parameter>\n")",
                  {"<parameter name=", "</parameter>",
                   "<invoke name=", "</invoke>", "</minimax:tool_call>"})};
    case CallSyntax::kNested:
      return {
          {{"]<]minimax[>[<tool_call>",
            R"("]<]minimax[>[<invoke name=\"" $0 "\">" $1 "]<]minimax[>[</invoke>" breaks)",
            R"(breaks $0 "]<]minimax[>[</tool_call>")", R"("")"}},
          {.object = kBare,
           .array = kBare,
           .member = R"("]<]minimax[>[<" $0 ">" $1 "]<]minimax[>[</" $0 ">")",
           .item = R"("]<]minimax[>[<item>" $0 "]<]minimax[>[</item>")",
           .tags = {"]<]minimax[>["}}};
    case CallSyntax::kGemma:
      return {{{"<|tool_call>", R"("call:" $0 $1 "<tool_call|>")"}},
              {.object = {R"("{")", R"(",")", R"("}")", R"("{}")"},
               .array = {R"("[")", R"(",")", R"("]")", R"("[]")"},
               .member = R"($0 ":" $1)",
               .item = "$0",
               .quote = R"("<|\"|>")",
               .tags = {"<|\"|>", "<tool_call|>"}},
              {},
              true};
    case CallSyntax::kLlama:
      return {{{R"({"name": ")", R"(", \"parameters\": " $1 "}")"}},
              JsonNotation(),
              {},
              true};
    case CallSyntax::kHarmony:
      return {
          {{"",
            R"(("<|channel|>commentary to=functions." $0 (" <|constrain|>json" | " json")? | )"
            R"(" to=functions." $0 "<|channel|>commentary json") "<|message|>" $1)"}}};
    default:
      return {
          {{"<tool_call>", kJsonCall, R"(breaks $0 breaks "</tool_call>")"}},
          JsonNotation(),
          {},
          true};
  }
}

absl::StatusOr<std::string> AddArguments(const ToolForm& tool, bool must_call,
                                         const Notation& notation,
                                         RuleBook& rules) {
  if (tool.strict || must_call) {
    absl::StatusOr<std::string> name =
        AddSchema(tool.schema, notation, /*only_objects=*/true, rules);
    if (name.ok()) return name;
    if (tool.strict) return InvalidField(tool.field, name.status().message());
  }
  if (!notation.repeats_keys())
    return AddSchema("{}", notation, /*only_objects=*/true, rules);
  constexpr std::string_view kEnd = "]<]minimax[>[</invoke>";
  return rules.TextWithout({&kEnd, 1});
}

}  // namespace

absl::StatusOr<std::string> AddCalls(const ReplyForm& form, bool amid_text,
                                     RuleBook& rules) {
  const Spelling spelling = SpellingOf(form.format.calls);
  std::vector<std::string> arguments;
  std::optional<std::string> any_arguments;
  for (const ToolForm& tool : form.tools) {
    const bool is_free = !tool.strict && !form.must_call;
    if (is_free && any_arguments) {
      arguments.push_back(*any_arguments);
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(
        arguments.emplace_back(),
        AddArguments(tool, form.must_call, spelling.arguments, rules));
    if (is_free) any_arguments = arguments.back();
  }
  // By opener, what may follow it.
  std::map<std::string, std::vector<std::string>> rests;
  for (const Block& block : spelling.blocks) {
    std::vector<std::string> calls;
    for (size_t i = 0; i < form.tools.size(); ++i) {
      const std::string& name = form.tools[i].name;
      // Llama has no marker, so only a tool's name tells a call from other
      // JSON.
      if (form.format.calls == CallSyntax::kLlama) {
        rests[absl::StrCat(block.opener, name, "\"")].push_back(
            absl::Substitute(block.call, "", arguments[i]));
      } else {
        calls.push_back(
            absl::Substitute(block.call, Literal(name), arguments[i]));
      }
    }
    if (calls.empty()) continue;
    std::string list = rules.Add(absl::StrJoin(calls, " | "));
    if (!form.one_call && !block.separator.empty())
      list = absl::StrCat(list, " (", block.separator, " ", list, ")*");
    rests[std::string(block.opener)].push_back(
        absl::Substitute(block.calls, list));
  }
  std::vector<std::string> choices;
  for (const auto& [opener, rest] : rests) {
    const std::string name = rules.Add(absl::StrJoin(rest, " | "));
    choices.push_back(amid_text
                          ? absl::StrCat("(", Literal(opener), ", ", name, ")")
                          : absl::StrCat(Literal(opener), " ", name));
  }
  if (amid_text) {
    return rules.Add(
        absl::StrCat("TagDispatch(", absl::StrJoin(choices, ", "),
                     ", loop_after_dispatch=", form.one_call ? "false" : "true",
                     ", excludes=", LiteralTuple(spelling.excluded), ")"));
  }
  const std::string block = rules.Add(absl::StrJoin(choices, " | "));
  return spelling.blocks_repeat && !form.one_call
             ? absl::StrCat(block, " (breaks ", block, ")*")
             : block;
}

}  // namespace amoeba
