#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_EXPRESSION_PARSER_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_EXPRESSION_PARSER_H_

#include <string_view>
#include <vector>

#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/syntax.h"
#include "coordinator/text/jinja/token_stream.h"

namespace amoeba::jinja {

// Parses Jinja's expressions from a stream that the statement parser shares.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  Expression Parse();
  // Also takes a tuple without brackets. Without `conditional`, stops at `if`.
  Expression ParseTuple(bool conditional = true);
  // What can be assigned to: names, tuples of them, and `namespace.name`.
  Expression ParseTarget(bool attributes);
  // `name(arguments)`, applied to `subject`.
  Expression ParseFilter(Expression subject);

  // Jinja refuses an unknown filter or test when it compiles a template, but
  // directly under a condition only if it is reached. These are the errors for
  // those seen so far and not yet excused.
  std::vector<Error>& unknown_builtins() { return unknown_builtins_; }
  void ExcuseUnknownBuiltins(size_t keep);

  // How often each of a macro's special variables has been read so far.
  struct Mentions {
    int varargs = 0;
    int kwargs = 0;
    int caller = 0;
  };
  Mentions mentions() const { return mentions_; }

 private:
  template <typename ParseItem>
  Expression ParseCommaList(ParseItem parse_item);
  Expression ParseOr();
  Expression ParseAnd();
  Expression ParseNot();
  Expression ParseComparison();
  Expression ParseBinary(int level);
  Expression ParseFiltered();
  Expression ParseUnary();
  Expression ParsePrimary();
  Expression ParseName();
  Expression ParseCollection(Expression::Type type, std::string_view close);
  Expression ParsePostfix(Expression subject);
  Expression ParseSubscript(Expression subject);
  Expression ParseTest(Expression subject);
  Expression ParseBuiltin(Expression::Type type, Expression subject);
  Expression ParseArguments(Expression call);

  TokenStream& tokens_;
  std::vector<Error> unknown_builtins_;
  Mentions mentions_;
};

// The error for a filter or test whose `builtin` is null.
Error UnknownBuiltin(const Expression& expression);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_EXPRESSION_PARSER_H_
