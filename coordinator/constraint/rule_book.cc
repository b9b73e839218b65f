#include "coordinator/constraint/rule_book.h"

#include "absl/strings/str_cat.h"
#include "coordinator/text/reply/readings.h"

namespace amoeba {

std::string RuleBook::Add(const std::string& body, std::string_view options) {
  std::string& name = names_[absl::StrCat(options, body)];
  if (name.empty()) {
    name = NewName();
    Define(absl::StrCat(name, options), body);
  }
  return name;
}

std::string RuleBook::NewName() { return absl::StrCat("r", count_++); }

void RuleBook::Define(std::string_view name, std::string_view body) {
  absl::StrAppend(&text_, name, " ::= ", body, "\n");
}

std::string RuleBook::TextWithout(std::span<const std::string_view> words) {
  return Add(absl::StrCat("TagDispatch(excludes=", LiteralTuple(words), ")"));
}

std::string RuleBook::WithRoot(std::string_view body) const {
  return absl::StrCat("root ::= ", body, "\n", text_);
}

// EBNF has all of JSON's escapes.
std::string Literal(std::string_view text) { return Quote(text); }

std::string RegexOf(std::string_view regex) {
  return absl::StrCat("Regex(", Literal(regex), ")");
}

std::string LiteralTuple(std::span<const std::string_view> words) {
  std::string text = "(";
  for (const std::string_view word : words)
    absl::StrAppend(&text, Literal(word), ",");
  return text + ")";
}

}  // namespace amoeba
