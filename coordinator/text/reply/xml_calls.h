#ifndef AMOEBA_COORDINATOR_TEXT_REPLY_XML_CALLS_H_
#define AMOEBA_COORDINATOR_TEXT_REPLY_XML_CALLS_H_

#include <string_view>

#include "coordinator/text/reply/call_reader.h"
#include "coordinator/text/reply/reply_format.h"

namespace amoeba {

// Reads a block of the syntaxes that put each argument between tags.
//
// Nothing in a value is escaped, so a tag there may be text, or may show that
// the value's closing tag is missing. A reading in which all tags pair up comes
// first. Failing that, a value ends where the next argument or call starts, or
// where its own call ends. A call that still leaves doubt is malformed.
CallReader::Block ReadXmlCalls(CallSyntax syntax, const Tools& tools,
                               std::string_view text, bool is_all);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_TEXT_REPLY_XML_CALLS_H_
