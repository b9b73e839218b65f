#include "coordinator/text/jinja/parser.h"

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "coordinator/text/jinja/expression_parser.h"
#include "coordinator/text/jinja/lexer.h"
#include "coordinator/text/jinja/runtime/limits.h"
#include "coordinator/text/jinja/shadowing.h"
#include "coordinator/text/jinja/token_stream.h"

namespace amoeba::jinja {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view source)
      : tokens_(Lex(source)), expressions_(tokens_) {}

  Body Run() {
    Body body = ParseUntil({});
    RefuseUnknownBuiltins(0);
    ShadowLateAssignments(body);
    return body;
  }

 private:
  // The last is the one that a message asks for.
  using EndTags = std::initializer_list<std::string_view>;

  // Stops before the name of one of `ends`, or at the end of the template.
  Body ParseUntil(EndTags ends) {
    Body body;
    while (!tokens_.At(Token::kEnd)) {
      const Token& token = tokens_.Take();
      Statement statement = {Statement::kPrint, token.position};
      if (token.type == Token::kText) {
        statement.value = {
            .position = token.position,
            .literal = MarkedText::Trusted(token.literal.text())};
      } else if (token.type == Token::kPrintBegin) {
        statement.value = expressions_.ParseTuple();
        tokens_.ExpectClose(Token::kPrintEnd);
      } else if (std::ranges::count(ends, tokens_.Peek().text) > 0) {
        break;
      } else {
        ParseTag(statement);
        tokens_.ExpectClose(Token::kBlockEnd);
      }
      body.push_back(std::move(statement));
    }
    return body;
  }

  // From the close of the tag that opens `block` to before one of `ends`.
  Body ParseBody(const Statement& block, EndTags ends) {
    const DepthGuard guard = tokens_.Nest();
    tokens_.Skip(":");
    tokens_.ExpectClose(Token::kBlockEnd);
    Body body = ParseUntil(ends);
    if (tokens_.At(Token::kEnd)) {
      FailAt(block.position, "this block has no '", *std::rbegin(ends), "'");
    }
    return body;
  }

  // A body with variables of its own, where no outer condition excuses an
  // unknown filter.
  Body ParseScope(const Statement& block, EndTags ends, bool in_loop) {
    const size_t unknown = expressions_.unknown_builtins().size();
    const bool was_in_loop = std::exchange(in_loop_, in_loop);
    Body body = ParseBody(block, ends);
    in_loop_ = was_in_loop;
    RefuseUnknownBuiltins(unknown);
    return body;
  }

  void ParseScopeThrough(Statement& block, std::string_view end, bool in_loop) {
    block.body = ParseScope(block, {end}, in_loop);
    tokens_.Take();
  }

  void RefuseUnknownBuiltins(size_t first) {
    const std::vector<Error>& unknown = expressions_.unknown_builtins();
    if (unknown.size() > first) throw Error(unknown[first]);
  }

  void ParseTag(Statement& statement) {
    const Position position = tokens_.position();
    const std::string& tag = tokens_.ExpectName();
    if (tag == "if") {
      ParseIf(statement);
    } else if (tag == "for") {
      ParseFor(statement);
    } else if (tag == "set") {
      ParseSet(statement);
    } else if (tag == "with") {
      ParseWith(statement);
    } else if (tag == "macro") {
      ParseMacro(statement);
    } else if (tag == "call") {
      ParseCall(statement);
    } else if (tag == "filter") {
      ParseCapture(statement, expressions_.ParseFilter(BlockText()),
                   "endfilter", in_loop_);
    } else if (tag == "generation") {
      // It marks the assistant's text for training, and changes no output.
      ParseCapture(statement, BlockText(), "endgeneration", false);
    } else if (tag == "print") {
      statement.value = expressions_.Parse();
    } else if (tag == "break" || tag == "continue") {
      if (!in_loop_) FailAt(position, "'", tag, "' is outside a loop");
      statement.type =
          tag == "break" ? Statement::kBreak : Statement::kContinue;
    } else {
      FailAt(position, "the tag '", tag, "' is unknown or out of place");
    }
  }

  void ParseIf(Statement& statement) {
    statement.type = Statement::kIf;
    const size_t unknown = expressions_.unknown_builtins().size();
    do {
      Statement branch = {Statement::kBranch, tokens_.position(),
                          expressions_.ParseTuple(/*conditional=*/false)};
      branch.body = ParseBody(statement, {"elif", "else", "endif"});
      statement.body.push_back(std::move(branch));
    } while (tokens_.Skip("elif"));
    if (tokens_.Skip("else")) {
      statement.otherwise = ParseBody(statement, {"endif"});
    }
    tokens_.Take();
    expressions_.ExcuseUnknownBuiltins(unknown);
  }

  void ParseFor(Statement& statement) {
    statement.type = Statement::kFor;
    statement.target = expressions_.ParseTarget(/*attributes=*/false);
    tokens_.Expect("in");
    statement.value = expressions_.ParseTuple(/*conditional=*/false);
    if (tokens_.Skip("if")) statement.condition = expressions_.Parse();
    statement.recursive = tokens_.Skip("recursive");
    statement.body = ParseScope(statement, {"else", "endfor"}, true);
    if (tokens_.Skip("else")) {
      statement.otherwise =
          ParseScope(statement, {"endfor"}, in_loop_ && !statement.recursive);
    }
    tokens_.Take();
  }

  void ParseSet(Statement& statement) {
    statement.target = expressions_.ParseTarget(/*attributes=*/true);
    if (tokens_.Skip("=")) {
      statement.type = Statement::kSet;
      statement.value = expressions_.ParseTuple();
    } else {
      ParseCapture(statement, BlockText(), "endset", in_loop_);
    }
  }

  Expression BlockText() const {
    return {.type = Expression::kName,
            .position = tokens_.position(),
            .name = std::string(kBlockText)};
  }

  void ParseCapture(Statement& statement, Expression value,
                    std::string_view end, bool in_loop) {
    statement.type = Statement::kCapture;
    while (tokens_.Skip("|"))
      value = expressions_.ParseFilter(std::move(value));
    statement.value = std::move(value);
    ParseScopeThrough(statement, end, in_loop);
  }

  // Becomes one assignment of a tuple to a tuple.
  void ParseWith(Statement& statement) {
    statement.type = Statement::kWith;
    statement.value = {Expression::kTuple, statement.position};
    Expression targets = statement.value;
    while (!tokens_.At(Token::kBlockEnd)) {
      if (!targets.operands.empty()) tokens_.Expect(",");
      targets.operands.push_back(expressions_.ParseTarget(false));
      tokens_.Expect("=");
      statement.value.operands.push_back(expressions_.Parse());
    }
    statement.target = std::move(targets);
    ParseScopeThrough(statement, "endwith", in_loop_);
  }

  void ParseMacro(Statement& statement) {
    statement.type = Statement::kMacro;
    statement.target = {.type = Expression::kName,
                        .position = tokens_.position(),
                        .name = tokens_.ExpectName()};
    ParseSignature(statement.signature);
    ParseMacroBody(statement, "endmacro");
  }

  void ParseCall(Statement& statement) {
    statement.type = Statement::kCall;
    if (tokens_.At("(")) ParseSignature(statement.signature);
    statement.value = expressions_.Parse();
    if (statement.value.type != Expression::kCall) {
      FailAt(statement.value.position, "expected a call");
    }
    ParseMacroBody(statement, "endcall");
  }

  void ParseSignature(Signature& signature) {
    tokens_.Expect("(");
    while (!tokens_.Skip(")")) {
      if (!signature.names.empty()) tokens_.Expect(",");
      signature.names.push_back(tokens_.ExpectName());
      if (tokens_.Skip("=")) {
        signature.defaults.push_back(expressions_.Parse());
      } else if (!signature.defaults.empty()) {
        tokens_.FailExpecting("a default, as the parameter before has one");
      }
    }
  }

  void ParseMacroBody(Statement& statement, std::string_view end) {
    const ExpressionParser::Mentions before = expressions_.mentions();
    ParseScopeThrough(statement, end, /*in_loop=*/false);
    const ExpressionParser::Mentions after = expressions_.mentions();
    Signature& signature = statement.signature;
    const auto undeclared = [&](std::string_view name) {
      return std::ranges::count(signature.names, name) == 0;
    };
    signature.takes_varargs =
        after.varargs > before.varargs && undeclared("varargs");
    signature.takes_kwargs =
        after.kwargs > before.kwargs && undeclared("kwargs");
    signature.takes_caller =
        after.caller > before.caller && undeclared("caller");
  }

  TokenStream tokens_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
};

}  // namespace

Body ParseTemplate(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    Fail("the template has ", source.size(), " bytes, but the limit is ",
         kMaxSourceBytes);
  }
  return Parser(source).Run();
}

}  // namespace amoeba::jinja
