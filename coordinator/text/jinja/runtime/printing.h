#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_PRINTING_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_PRINTING_H_

#include <string>
#include <string_view>

#include "coordinator/text/jinja/runtime/arguments.h"
#include "coordinator/text/jinja/runtime/value.h"

// Values as text, exactly as Python writes them.
namespace amoeba::jinja {

std::string Str(const Value& value);
std::string Repr(const Value& value);

// A string as it is, markup included, and anything else as `Str` gives it.
Value ToString(const Value& value);
// As `ToString`, but markup becomes a plain string.
Value ToPlainString(const Value& value);
// A string in another case, as `convert` gives it.
Value WithCase(const Value& text, std::string (*convert)(std::string_view));
// Markup as it is, and anything else with HTML's special characters escaped.
Value Escape(const Value& value);

// transformers' `tojson` filter, which is Python's `json.dumps`.
Value ToJson(const Value& value, const Arguments& arguments);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_PRINTING_H_
