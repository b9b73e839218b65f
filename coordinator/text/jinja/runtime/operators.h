#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_OPERATORS_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_OPERATORS_H_

#include <compare>
#include <cstdint>

#include "coordinator/text/jinja/runtime/value.h"

// Python's operators and its protocols for comparing and iterating.
namespace amoeba::jinja {

Value Add(const Value& a, const Value& b);
Value Subtract(const Value& a, const Value& b);
Value Multiply(const Value& a, const Value& b);
Value Divide(const Value& a, const Value& b);
Value FloorDivide(const Value& a, const Value& b);
// Also formats a string.
Value Modulo(const Value& a, const Value& b);
Value Power(const Value& a, const Value& b);
// Jinja's `~`.
Value Concatenate(const Value& a, const Value& b);
Value Negate(const Value& value);
Value Plus(const Value& value);
// Rounds towards zero.
int64_t Truncate(double value);

bool Equal(const Value& a, const Value& b);
// Fails on types that have no order.
std::partial_ordering Compare(const Value& a, const Value& b);
inline bool NotEqual(const Value& a, const Value& b) { return !Equal(a, b); }
inline bool Less(const Value& a, const Value& b) { return Compare(a, b) < 0; }
inline bool AtMost(const Value& a, const Value& b) {
  return Compare(a, b) <= 0;
}
inline bool Greater(const Value& a, const Value& b) {
  return Compare(a, b) > 0;
}
inline bool AtLeast(const Value& a, const Value& b) {
  return Compare(a, b) >= 0;
}
bool IsIn(const Value& item, const Value& container);

// `items`, stably ordered by the matching `keys`.
Values SortedBy(const Values& items, const Values& keys, bool reverse);

bool IsIterable(const Value& value);
// Uses up a generator.
Values Iterate(const Value& value);
// Fails unless there are exactly `count` items.
Values Unpack(const Value& value, size_t count);
int64_t Length(const Value& value);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_OPERATORS_H_
