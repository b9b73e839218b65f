#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_READINGS_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_READINGS_H_

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "coordinator/text/reply/tool_schema.h"

namespace amoeba {

// A JSON value that an argument's text may stand for.
struct Reading {
  std::string json;
  Json value;
};

// The likeliest comes first. One of them is the text as a string.
std::vector<Reading> ReadingsOf(const RawArgument& argument);

// Respells Python's quotes and constants, which the templates print too.
std::string FromPython(std::string_view text);

// `text` as a JSON string.
std::string Quote(std::string_view text);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_READINGS_H_
