#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_SYNTAX_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_SYNTAX_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/jinja/runtime/arguments.h"
#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/value.h"

// The parsed form of a template. Never changed once built.
namespace amoeba::jinja {

// The variable through which a block hands its text to its filters. No template
// can spell it.
inline constexpr std::string_view kBlockText = "|";

using BinaryOperator = Value (*)(const Value&, const Value&);

struct Expression {
  // Comments give the operands.
  enum Type : uint8_t {
    kLiteral,
    kName,
    kList,         // items...
    kTuple,        // items...
    kDict,         // key, value, key, value...
    kAttribute,    // subject
    kItem,         // subject, key
    kSlice,        // subject, start, stop, step
    kCall,         // function, arguments...
    kFilter,       // subject, arguments...
    kTest,         // subject, arguments...
    kNot,          // operand
    kBinary,       // left, right
    kAnd,          // left, right
    kOr,           // left, right
    kConditional,  // result, condition, alternative
    kComparison,   // first, links...
    // Only as operands of the above, each around one value.
    kLink,            // `< value`
    kKeyword,         // `name=value`
    kSpread,          // `*value`
    kSpreadKeywords,  // `**value`
  };

  Type type = kLiteral;
  Position position;
  std::vector<Expression> operands;
  std::string name;
  Value literal;
  Builtin builtin = nullptr;  // Null if a filter or test is unknown.
  BinaryOperator binary = nullptr;
  int height = 1;
};

// The parameters of a macro, or of the body of a `call` block.
struct Signature {
  std::vector<std::string> names;
  std::vector<Expression> defaults;  // For the last names.
  // A macro takes these only if its body mentions them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
};

struct Statement {
  // Comments give the fields in use.
  enum Type : uint8_t {
    kPrint,    // value; also plain text
    kIf,       // body of branches, otherwise
    kBranch,   // value, body
    kFor,      // target, value, condition, recursive, body, otherwise
    kSet,      // target, value
    kCapture,  // body, filtered by value; assigned to target, or else printed
    kWith,     // target, value, body
    kMacro,    // target, signature, body
    kCall,     // value, signature, body
    kBreak,
    kContinue,
  };

  Type type = kPrint;
  Position position;
  Expression value;
  std::optional<Expression> target;
  std::optional<Expression> condition;
  bool recursive = false;
  Signature signature;
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};

using Body = std::vector<Statement>;

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_SYNTAX_H_
