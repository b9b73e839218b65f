#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_LEXER_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_LEXER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/value.h"

namespace amoeba::jinja {

struct Token {
  enum Type : uint8_t {
    kText,
    kPrintBegin,
    kPrintEnd,
    kBlockBegin,
    kBlockEnd,
    kWord,  // A name, keyword or operator.
    kLiteral,
    kEnd,
  };

  Type type;
  Position position;
  std::string text;  // As written.
  Value literal;
};

// Splits a template into tokens that end with `kEnd`. Comments are dropped, and
// white space is trimmed as `trim_blocks` and `lstrip_blocks` ask.
std::vector<Token> Lex(std::string_view source);

// True if `text` starts like a name.
bool StartsName(std::string_view text);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_LEXER_H_
