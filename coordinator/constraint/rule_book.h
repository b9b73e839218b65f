#ifndef AMOEBA_COORDINATOR_CONSTRAINT_RULE_BOOK_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_RULE_BOOK_H_

#include <map>
#include <span>
#include <string>
#include <string_view>

namespace amoeba {

// The rules of a grammar in XGrammar's EBNF, as they are being written.
class RuleBook {
 public:
  // The name of a rule with this body. `options` are such as "[max_chars=3]".
  std::string Add(const std::string& body, std::string_view options = "");
  // For rules that lead back to themselves.
  std::string NewName();
  void Define(std::string_view name, std::string_view body);

  // A rule for any text that has none of `words` in it.
  std::string TextWithout(std::span<const std::string_view> words);

  std::string WithRoot(std::string_view body) const;

 private:
  std::string text_;
  std::map<std::string, std::string> names_;  // By options and body.
  int count_ = 0;
};

// Expressions for exactly `text`, and for what `regex` matches.
std::string Literal(std::string_view text);
std::string RegexOf(std::string_view regex);
// As in ("a", "b",).
std::string LiteralTuple(std::span<const std::string_view> words);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_RULE_BOOK_H_
