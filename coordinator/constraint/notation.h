#ifndef AMOEBA_COORDINATOR_CONSTRAINT_NOTATION_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_NOTATION_H_

#include <string_view>
#include <vector>

namespace amoeba {

// How JSON values are spelled: as JSON, or in a model's own way for the
// arguments of a call. The strings are EBNF, and may use `kSpaceRules`.
struct Notation {
  struct List {
    std::string_view open;
    std::string_view separator;
    std::string_view close;
    std::string_view empty;
  };

  bool is_json() const { return tags.empty(); }
  // In a closing tag. A grammar can do that only for keys that it knows.
  bool repeats_keys() const { return member.find("$0") != member.rfind("$0"); }

  List object;
  List array;
  std::string_view member;  // $0 is the key, and $1 the value.
  std::string_view item;    // $0 is the value.
  std::string_view quote;   // On both sides of a string.
  // In all but JSON, strings are not escaped, and so must not have these.
  std::vector<std::string_view> tags;
  // If set, only strings are spelled so. Other members have this form instead,
  // and are JSON.
  std::string_view json_member;
};

// White space is bounded, since a model that is held back from what it would
// say can otherwise write it for ever. The lookaheads spare XGrammar from
// trying every word that starts with a space at each step.
inline constexpr std::string_view kSpaceRules = R"ebnf(
gap ::= Regex("( |\\n[ \\t]{0,32})?") (=["}\]])
item_gap ::= Regex("( |\\n[ \\t]{0,32})?") (=item_start)
item_start ::= ["{\[0-9\-] | "true" | "false" | "null"
breaks ::= Regex("\\n{0,2}")
)ebnf";

const Notation& JsonNotation();

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_NOTATION_H_
