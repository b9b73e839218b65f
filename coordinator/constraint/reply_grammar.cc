#include "coordinator/constraint/reply_grammar.h"

#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "coordinator/constraint/call_grammar.h"
#include "coordinator/constraint/pattern.h"
#include "coordinator/constraint/schema_grammar.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

using xgrammar::Grammar;

Grammar Finish(const RuleBook& rules, std::string_view root) {
  return Grammar::FromEBNF(absl::StrCat(rules.WithRoot(root), kSpaceRules));
}

// An error's message follows the field's name.
absl::StatusOr<Grammar> AnswerGrammar(const AnswerForm& answer) {
  RuleBook rules;
  std::string root;
  const std::string& text = answer.texts.front();
  switch (answer.kind) {
    case AnswerForm::Kind::kSchema: {
      ABSL_ASSIGN_OR_RETURN(
          root, AddSchema(text, JsonNotation(), /*only_objects=*/false, rules));
      break;
    }
    case AnswerForm::Kind::kRegex: {
      ABSL_ASSIGN_OR_RETURN(const Pattern pattern,
                            Pattern::Parse(text, /*search=*/false),
                            _.SetPrepend() << "cannot be enforced: ");
      root = RegexOf(pattern.Spell(/*json=*/false));
      break;
    }
    case AnswerForm::Kind::kChoice:
      root = absl::StrJoin(answer.texts, " | ",
                           [](std::string* out, const std::string& choice) {
                             *out += Literal(choice);
                           });
      break;
    case AnswerForm::Kind::kGrammar:
      return absl::StrContains(text, "::=") ? Grammar::FromEBNF(text)
                                            : Grammar::FromLark(text);
  }
  return Finish(rules, root);
}

// What comes before the answer or the calls.
Grammar Reasoning(const ReplyForm& form) {
  RuleBook rules;
  const ReplyFormat& format = form.format;
  if (format.calls == CallSyntax::kHarmony) {
    constexpr std::string_view kEnds[] = {"<|end|>", "<|start|>",
                                          "<|channel|>"};
    const bool is_free = !form.answer && !form.must_call;
    return Finish(rules,
                  absl::StrCat(R"(("<|channel|>" ("analysis")",
                               is_free ? R"( | "commentary")" : "",
                               R"() "<|message|>" )", rules.TextWithout(kEnds),
                               R"( "<|end|><|start|>assistant")*)"));
  }
  if (format.reasoning_open.empty()) return Finish(rules, R"("")");
  const std::string rest =
      absl::StrCat(rules.TextWithout({&format.reasoning_close, 1}), " ",
                   Literal(format.reasoning_close), " breaks");
  if (form.in_reasoning) return Finish(rules, rest);
  // MiniMax-M3 declines to reason by writing only the closing tag.
  const std::string declined = format.calls == CallSyntax::kNested
                                   ? " | " + Literal(format.reasoning_close)
                                   : "";
  return Finish(rules, absl::StrCat("(", Literal(format.reasoning_open), " ",
                                    rest, declined, ")?"));
}

absl::StatusOr<Grammar> Answer(const ReplyForm& form) {
  RuleBook rules;
  constexpr std::string_view kHeaders[] = {"<|start|>", "<|channel|>"};
  const absl::StatusOr<Grammar> answer =
      form.answer ? AnswerGrammar(*form.answer)
                  : Finish(rules, rules.TextWithout(kHeaders));
  if (!answer.ok())
    return InvalidField(form.answer->field, answer.status().message());
  const ReplyFormat& format = form.format;
  if (format.calls == CallSyntax::kHarmony) {
    return Grammar::Concat(
        {Finish(rules,
                R"("<|channel|>final" " <|constrain|>json"? "<|message|>")"),
         *answer});
  }
  if (format.answer_open.empty()) return *answer;
  return Grammar::Union(
      {*answer,
       Grammar::Concat({Finish(rules, Literal(format.answer_open)), *answer,
                        Finish(rules, Literal(format.answer_close))})});
}

}  // namespace

absl::StatusOr<Grammar> GrammarOf(const ReplyForm& form) {
  std::vector<Grammar> choices;
  // In harmony, text is a message of its own.
  const bool amid_text = !form.answer && !form.must_call &&
                         form.format.calls != CallSyntax::kHarmony;
  if (!form.tools.empty()) {
    RuleBook rules;
    ABSL_ASSIGN_OR_RETURN(const std::string calls,
                          AddCalls(form, amid_text, rules));
    choices.push_back(Finish(rules, calls));
  }
  if (!form.must_call && !amid_text) {
    ABSL_ASSIGN_OR_RETURN(Grammar answer, Answer(form));
    choices.push_back(std::move(answer));
  }
  return Grammar::Concat({Reasoning(form), Grammar::Union(choices)});
}

}  // namespace amoeba
