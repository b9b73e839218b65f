#include "coordinator/text/jinja/expression_parser.h"

#include <algorithm>
#include <span>
#include <utility>

#include "coordinator/text/jinja/runtime/builtins.h"
#include "coordinator/text/jinja/runtime/limits.h"
#include "coordinator/text/jinja/runtime/operators.h"

namespace amoeba::jinja {
namespace {

using enum Expression::Type;

struct Operator {
  std::string_view symbol;
  BinaryOperator apply;
  int level = 0;  // Higher levels bind tighter. All group to the left.
};

constexpr Operator kArithmetic[] = {
    {"+", Add, 0},      {"-", Subtract, 0}, {"~", Concatenate, 1},
    {"*", Multiply, 2}, {"/", Divide, 2},   {"//", FloorDivide, 2},
    {"%", Modulo, 2},   {"**", Power, 3},
};

template <bool (*Holds)(const Value&, const Value&), bool kWanted = true>
Value Relation(const Value& a, const Value& b) {
  return Holds(a, b) == kWanted;
}

constexpr Operator kComparisons[] = {
    {"==", Relation<Equal>},  {"!=", Relation<NotEqual>},
    {"<", Relation<Less>},    {"<=", Relation<AtMost>},
    {">", Relation<Greater>}, {">=", Relation<AtLeast>},
    {"in", Relation<IsIn>},   {"not", Relation<IsIn, false>},
};

const Operator* PeekOperator(const TokenStream& tokens,
                             std::span<const Operator> table) {
  const auto found = std::ranges::find_if(
      table, [&](const Operator& each) { return tokens.At(each.symbol); });
  return found == table.end() ? nullptr : &*found;
}

void AddOperand(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight) {
    FailAt(parent.position, "an expression chains more than the limit of ",
           kMaxExpressionHeight, " operations");
  }
  parent.operands.push_back(std::move(operand));
}

Expression Wrap(Expression::Type type, Position position, Expression operand) {
  Expression node = {type, position};
  AddOperand(node, std::move(operand));
  return node;
}

Expression Literal(Position position, Value value) {
  return {.type = kLiteral, .position = position, .literal = std::move(value)};
}

void CheckAssignable(const Expression& target) {
  if (target.type == kTuple) {
    std::ranges::for_each(target.operands, CheckAssignable);
  } else if (target.type != kName) {
    FailAt(target.position, "cannot assign to this");
  }
}

}  // namespace

Error UnknownBuiltin(const Expression& expression) {
  return Error(absl::StrCat("no ", expression.type == kTest ? "test" : "filter",
                            " is named '", expression.name, "'"),
               expression.position);
}

void ExpressionParser::ExcuseUnknownBuiltins(size_t keep) {
  while (unknown_builtins_.size() > keep) unknown_builtins_.pop_back();
}

Expression ExpressionParser::Parse() {
  const DepthGuard guard = tokens_.Nest();
  const size_t unknown = unknown_builtins_.size();
  Expression result = ParseOr();
  while (tokens_.At("if")) {
    result = Wrap(kConditional, tokens_.Take().position, std::move(result));
    AddOperand(result, ParseOr());
    AddOperand(result,
               tokens_.Skip("else")
                   ? Parse()
                   : Literal(result.position,
                             Value::Undefined("an inline if has no else")));
    ExcuseUnknownBuiltins(unknown);
  }
  return result;
}

template <typename ParseItem>
Expression ExpressionParser::ParseCommaList(ParseItem parse_item) {
  Expression first = parse_item();
  if (!tokens_.At(",")) return first;
  Expression tuple = Wrap(kTuple, tokens_.position(), std::move(first));
  while (tokens_.Skip(",") && !tokens_.At(")") &&
         !tokens_.At(Token::kBlockEnd) && !tokens_.At(Token::kPrintEnd)) {
    AddOperand(tuple, parse_item());
  }
  return tuple;
}

Expression ExpressionParser::ParseTuple(bool conditional) {
  return ParseCommaList([&] { return conditional ? Parse() : ParseOr(); });
}

Expression ExpressionParser::ParseTarget(bool attributes) {
  return ParseCommaList([&] {
    Expression target = ParsePrimary();
    CheckAssignable(target);
    if (attributes && target.type == kName && tokens_.At(".")) {
      target = Wrap(kAttribute, tokens_.Take().position, std::move(target));
      target.name = tokens_.ExpectName();
    }
    return target;
  });
}

Expression ExpressionParser::ParseOr() {
  Expression left = ParseAnd();
  while (tokens_.At("or")) {
    left = Wrap(kOr, tokens_.Take().position, std::move(left));
    AddOperand(left, ParseAnd());
  }
  return left;
}

Expression ExpressionParser::ParseAnd() {
  Expression left = ParseNot();
  while (tokens_.At("and")) {
    left = Wrap(kAnd, tokens_.Take().position, std::move(left));
    AddOperand(left, ParseNot());
  }
  return left;
}

Expression ExpressionParser::ParseNot() {
  if (!tokens_.At("not")) return ParseComparison();
  const DepthGuard guard = tokens_.Nest();
  const Position position = tokens_.Take().position;
  return Wrap(kNot, position, ParseNot());
}

Expression ExpressionParser::ParseComparison() {
  Expression chain = ParseBinary(0);
  if (PeekOperator(tokens_, kComparisons) == nullptr) return chain;
  chain = Wrap(kComparison, tokens_.position(), std::move(chain));
  while (const Operator* relation = PeekOperator(tokens_, kComparisons)) {
    const Position position = tokens_.Take().position;
    if (relation->symbol == "not") tokens_.Expect("in");
    AddOperand(chain, Wrap(kLink, position, ParseBinary(0)));
    chain.operands.back().binary = relation->apply;
  }
  return chain;
}

Expression ExpressionParser::ParseBinary(int level) {
  Expression left = ParseFiltered();
  while (const Operator* next = PeekOperator(tokens_, kArithmetic)) {
    if (next->level < level) break;
    left = Wrap(kBinary, tokens_.Take().position, std::move(left));
    left.binary = next->apply;
    AddOperand(left, ParseBinary(next->level + 1));
  }
  return left;
}

Expression ExpressionParser::ParseFiltered() {
  Expression subject = ParseUnary();
  while (true) {
    if (tokens_.Skip("|")) {
      subject = ParseFilter(std::move(subject));
    } else if (tokens_.Skip("is")) {
      subject = ParseTest(std::move(subject));
    } else if (tokens_.At("(")) {
      subject =
          ParseArguments(Wrap(kCall, tokens_.position(), std::move(subject)));
    } else {
      return subject;
    }
  }
}

Expression ExpressionParser::ParseUnary() {
  if (!tokens_.At("-") && !tokens_.At("+")) return ParsePostfix(ParsePrimary());
  const DepthGuard guard = tokens_.Nest();
  const Token& sign = tokens_.Take();
  Expression node = Wrap(kFilter, sign.position, ParseUnary());
  node.builtin = sign.text == "-" ? NoArguments<Negate> : NoArguments<Plus>;
  return node;
}

Expression ExpressionParser::ParsePrimary() {
  const Position position = tokens_.position();
  if (tokens_.AtName()) return ParseName();
  if (tokens_.At(Token::kLiteral)) {
    const Value& first = tokens_.Take().literal;
    if (!first.IsString()) return Literal(position, first);
    std::string text = first.text();
    while (tokens_.Peek().literal.IsString()) {
      text += tokens_.Take().literal.text();
    }
    return Literal(position, MarkedText::Trusted(std::move(text)));
  }
  if (tokens_.At("[")) return ParseCollection(kList, "]");
  if (tokens_.At("{")) return ParseCollection(kDict, "}");
  if (!tokens_.Skip("(")) tokens_.FailExpecting("an expression");
  Expression inner =
      tokens_.At(")") ? Expression{kTuple, position} : ParseTuple();
  tokens_.Expect(")");
  return inner;
}

Expression ExpressionParser::ParseName() {
  const auto& [type, position, name, literal] = tokens_.Take();
  if (name == "true" || name == "True") return Literal(position, true);
  if (name == "false" || name == "False") return Literal(position, false);
  if (name == "none" || name == "None") return Literal(position, Value::None());
  if (name == "varargs") ++mentions_.varargs;
  if (name == "kwargs") ++mentions_.kwargs;
  if (name == "caller") ++mentions_.caller;
  return {.type = kName, .position = position, .name = name};
}

Expression ExpressionParser::ParseCollection(Expression::Type type,
                                             std::string_view close) {
  Expression collection = {type, tokens_.Take().position};
  while (!tokens_.At(close)) {
    AddOperand(collection, Parse());
    if (type == kDict) {
      tokens_.Expect(":");
      AddOperand(collection, Parse());
    }
    if (!tokens_.Skip(",")) break;
  }
  tokens_.Expect(close);
  return collection;
}

Expression ExpressionParser::ParsePostfix(Expression subject) {
  while (true) {
    const Position position = tokens_.position();
    if (tokens_.At("(")) {
      subject = ParseArguments(Wrap(kCall, position, std::move(subject)));
    } else if (tokens_.At("[")) {
      subject = ParseSubscript(std::move(subject));
    } else if (!tokens_.Skip(".")) {
      return subject;
    } else if (tokens_.Peek().literal.IsInteger()) {
      subject = Wrap(kItem, position, std::move(subject));
      AddOperand(subject, ParsePrimary());
    } else {
      subject = Wrap(kAttribute, position, std::move(subject));
      subject.name = tokens_.ExpectName();
    }
  }
}

Expression ExpressionParser::ParseSubscript(Expression subject) {
  Expression node = Wrap(kItem, tokens_.Take().position, std::move(subject));
  const auto parse_bound = [&] {
    return tokens_.At(":") || tokens_.At("]")
               ? Literal(node.position, Value::None())
               : ParseTuple();
  };
  AddOperand(node, parse_bound());
  if (tokens_.Skip(":")) {
    node.type = kSlice;
    AddOperand(node, parse_bound());
    tokens_.Skip(":");
    AddOperand(node, parse_bound());
  }
  tokens_.Expect("]");
  return node;
}

Expression ExpressionParser::ParseFilter(Expression subject) {
  Expression filter = ParseBuiltin(kFilter, std::move(subject));
  if (!tokens_.At("(")) return filter;
  return ParseArguments(std::move(filter));
}

Expression ExpressionParser::ParseTest(Expression subject) {
  const Position position = tokens_.position();
  const bool negated = tokens_.Skip("not");
  Expression test = ParseBuiltin(kTest, std::move(subject));
  if (tokens_.At("is")) tokens_.FailExpecting("only one test");
  if (tokens_.At("(")) {
    test = ParseArguments(std::move(test));
  } else if (tokens_.At(Token::kLiteral) || tokens_.At("[") ||
             tokens_.At("{") ||
             (tokens_.AtName() && !tokens_.At("else") && !tokens_.At("or") &&
              !tokens_.At("and"))) {
    AddOperand(test, ParsePostfix(ParsePrimary()));
  }
  if (!negated) return test;
  return Wrap(kNot, position, std::move(test));
}

Expression ExpressionParser::ParseBuiltin(Expression::Type type,
                                          Expression subject) {
  Expression node = Wrap(type, tokens_.position(), std::move(subject));
  node.name = tokens_.ExpectName();
  node.builtin = type == kTest ? FindTest(node.name) : FindFilter(node.name);
  if (node.builtin == nullptr)
    unknown_builtins_.push_back(UnknownBuiltin(node));
  return node;
}

Expression ExpressionParser::ParseArguments(Expression call) {
  tokens_.Expect("(");
  bool named = false;
  while (!tokens_.At(")")) {
    const Position position = tokens_.position();
    if (tokens_.Skip("*")) {
      AddOperand(call, Wrap(kSpread, position, Parse()));
    } else if (tokens_.Skip("**")) {
      AddOperand(call, Wrap(kSpreadKeywords, position, Parse()));
    } else if (tokens_.At("=", 1)) {
      const std::string& name = tokens_.ExpectName();
      tokens_.Take();
      AddOperand(call, Wrap(kKeyword, position, Parse()));
      call.operands.back().name = name;
      named = true;
    } else {
      if (named) tokens_.FailExpecting("a keyword argument");
      AddOperand(call, Parse());
    }
    if (!tokens_.Skip(",")) break;
  }
  tokens_.Expect(")");
  return call;
}

}  // namespace amoeba::jinja
