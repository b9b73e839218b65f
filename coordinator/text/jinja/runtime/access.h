#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_ACCESS_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_ACCESS_H_

#include <string_view>

#include "coordinator/text/jinja/runtime/value.h"

// Reading attributes, items and slices, as Jinja's immutable sandbox allows.
namespace amoeba::jinja {

// `value.name`: an attribute or method, else an item, else undefined.
Value GetAttribute(const Value& value, std::string_view name);
// `value[key]`: an item, else an attribute or method, else undefined.
Value GetItem(const Value& value, const Value& key);
// An attribute or method, else undefined.
Value GetAttributeOnly(const Value& value, std::string_view name);

// A bound that is left out is `None`.
Value GetSlice(const Value& value, const Value& start, const Value& stop,
               const Value& step);

// The (key, value) tuples of a dictionary.
Values ItemsOf(const Value& dict);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_ACCESS_H_
