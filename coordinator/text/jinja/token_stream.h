#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_TOKEN_STREAM_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_TOKEN_STREAM_H_

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/text/jinja/lexer.h"
#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/limits.h"

namespace amoeba::jinja {

// The parsers' place in a template's tokens. It never moves past `kEnd`.
class TokenStream {
 public:
  explicit TokenStream(std::vector<Token> tokens)
      : tokens_(std::move(tokens)) {}

  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  const Token& Take() {
    const Token& token = Peek();
    ++next_;
    return token;
  }
  Position position() const { return Peek().position; }

  bool At(Token::Type type) const { return Peek().type == type; }
  bool At(std::string_view word, size_t ahead = 0) const {
    return Peek(ahead).type == Token::kWord && Peek(ahead).text == word;
  }
  bool AtName() const { return At(Token::kWord) && StartsName(Peek().text); }

  // Takes `word` if it is next.
  bool Skip(std::string_view word) {
    if (!At(word)) return false;
    Take();
    return true;
  }

  void Expect(std::string_view word) {
    if (!Skip(word)) FailExpecting(absl::StrCat("'", word, "'"));
  }
  void ExpectClose(Token::Type type) {
    if (!At(type)) FailExpecting(type == Token::kBlockEnd ? "'%}'" : "'}}'");
    Take();
  }
  const std::string& ExpectName() {
    if (!AtName()) FailExpecting("a name");
    return Take().text;
  }

  [[noreturn]] void FailExpecting(std::string_view wanted) const {
    FailAt(position(), "expected ", wanted, ", but found '", Peek().text, "'");
  }

  // Held while parsing anything that can contain itself.
  DepthGuard Nest() { return {depth_, kMaxSyntaxDepth, position()}; }

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_TOKEN_STREAM_H_
