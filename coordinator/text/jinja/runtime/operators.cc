#include "coordinator/text/jinja/runtime/operators.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/formatting.h"
#include "coordinator/text/jinja/runtime/objects.h"
#include "coordinator/text/jinja/runtime/printing.h"
#include "coordinator/text/jinja/runtime/unicode.h"

namespace amoeba::jinja {
namespace {

[[noreturn]] void FailOperands(std::string_view symbol, const Value& a,
                               const Value& b) {
  a.CheckDefined();
  b.CheckDefined();
  Fail("'", symbol, "' is not supported between '", a.TypeName(), "' and '",
       b.TypeName(), "'");
}

// Fails unless both are numbers.
bool BothIntegers(std::string_view symbol, const Value& a, const Value& b) {
  if (!a.IsNumber() || !b.IsNumber()) FailOperands(symbol, a, b);
  return a.IsInteger() && b.IsInteger();
}

// Python's integers have no bounds, so wrapping would be a wrong answer.
int64_t Narrow(__int128 value) {
  if (value != static_cast<int64_t>(value)) {
    Fail("an integer grows past the limit of 64 bits");
  }
  return static_cast<int64_t>(value);
}

__int128 Wide(const Value& value) { return value.integer(); }

void CheckDivisor(const Value& value) {
  if (!value.Truthy()) Fail("division by zero");
}

// The remainder takes the sign of the divisor.
template <typename T>
T FlooredRemainder(T truncated, T divisor) {
  return truncated != 0 && (truncated < 0) != (divisor < 0)
             ? truncated + divisor
             : truncated;
}

MarkedText Joined(const Value& a, const Value& b) {
  MarkedText text = a.marked();
  Append(text, b.marked());
  return text;
}

Value RepeatSequence(const Value& sequence, int64_t count) {
  if (sequence.IsString()) {
    const MarkedText& once = sequence.marked();
    MarkedText text(Repeat(once.text(), count));
    if (once.IsTrusted(0, once.text().size())) {
      text = MarkedText::Trusted(std::move(text).TakeText());
    }
    return {std::move(text), sequence.kind()};
  }
  Values out;
  for (; count > 0 && sequence.Truthy(); --count) {
    for (const Value& item : sequence.items()) Append(out, item);
  }
  return {std::move(out), sequence.kind()};
}

}  // namespace

Value Add(const Value& a, const Value& b) {
  if (a.IsString() && b.IsString()) {
    if (!a.IsMarkup() && !b.IsMarkup()) return Joined(a, b);
    return {Joined(Escape(a), Escape(b)), Kind::kMarkup};
  }
  if (a.IsListOrTuple() && a.kind() == b.kind()) {
    Values out = a.items();
    out.insert(out.end(), b.items().begin(), b.items().end());
    return {std::move(out), a.kind()};
  }
  if (BothIntegers("+", a, b)) return Narrow(Wide(a) + Wide(b));
  return a.real() + b.real();
}

Value Subtract(const Value& a, const Value& b) {
  if (BothIntegers("-", a, b)) return Narrow(Wide(a) - Wide(b));
  return a.real() - b.real();
}

Value Multiply(const Value& a, const Value& b) {
  if (a.IsString() || a.IsListOrTuple()) return RepeatSequence(a, b.integer());
  if (b.IsString() || b.IsListOrTuple()) return RepeatSequence(b, a.integer());
  if (BothIntegers("*", a, b)) return Narrow(Wide(a) * Wide(b));
  return a.real() * b.real();
}

Value Divide(const Value& a, const Value& b) {
  BothIntegers("/", a, b);
  CheckDivisor(b);
  return a.real() / b.real();
}

Value FloorDivide(const Value& a, const Value& b) {
  if (BothIntegers("//", a, b)) {
    return Narrow((Wide(a) - Wide(Modulo(a, b))) / Wide(b));
  }
  const double quotient = (a.real() - Modulo(a, b).real()) / b.real();
  return std::copysign(std::round(quotient), a.real() / b.real());
}

Value Modulo(const Value& a, const Value& b) {
  if (a.IsString()) return PercentFormat(a, b);
  const bool integers = BothIntegers("%", a, b);
  CheckDivisor(b);
  if (integers) return Narrow(FlooredRemainder(Wide(a) % Wide(b), Wide(b)));
  return std::copysign(
      FlooredRemainder(std::fmod(a.real(), b.real()), b.real()), b.real());
}

Value Power(const Value& a, const Value& b) {
  if (BothIntegers("**", a, b) && b.integer() >= 0) {
    Value result = 1;
    Value square = a;
    for (int64_t bits = b.integer(); bits > 0; bits >>= 1) {
      if ((bits & 1) != 0) result = Multiply(result, square);
      if (bits > 1) square = Multiply(square, square);
    }
    return result;
  }
  const double result = std::pow(a.real(), b.real());
  if (!std::isfinite(result)) Fail("a power has no finite, real value");
  return result;
}

Value Concatenate(const Value& a, const Value& b) {
  return Joined(ToString(a), ToString(b));
}

Value Negate(const Value& value) {
  if (value.IsInteger()) return Narrow(-Wide(value));
  return -value.real();
}

Value Plus(const Value& value) { return Negate(Negate(value)); }

int64_t Truncate(double value) {
  if (!(std::abs(value) < 0x1p63)) Fail(value, " does not fit an integer");
  return static_cast<int64_t>(value);
}

bool Equal(const Value& a, const Value& b) {
  if (a.IsNumber() && b.IsNumber()) return Compare(a, b) == 0;
  if (a.IsString() && b.IsString()) return a.text() == b.text();
  if (a.kind() != b.kind()) return false;
  if (a.HasItems()) return std::ranges::equal(a.items(), b.items(), Equal);
  if (a.IsDict()) {
    return Length(a) == Length(b) &&
           std::ranges::all_of(a.dict().entries(), [&](const auto& entry) {
             const Value* other = b.dict().Find(entry.first);
             return other != nullptr && Equal(entry.second, *other);
           });
  }
  return !a.IsObject() || a.SameAs(b);
}

std::partial_ordering Compare(const Value& a, const Value& b) {
  if (a.IsString() && b.IsString()) return a.text() <=> b.text();
  if (a.IsListOrTuple() && a.kind() == b.kind()) {
    const auto [x, y] = std::ranges::mismatch(a.items(), b.items(), Equal);
    if (x != a.items().end() && y != b.items().end()) return Compare(*x, *y);
    return a.items().size() <=> b.items().size();
  }
  if (BothIntegers("<", a, b)) return a.integer() <=> b.integer();
  return a.real() <=> b.real();
}

bool IsIn(const Value& item, const Value& container) {
  if (container.IsString()) {
    return FindFirst(container.text(), item.text()) != std::string::npos;
  }
  if (container.IsDict()) return container.dict().Find(item) != nullptr;
  return std::ranges::any_of(Iterate(container), [&](const Value& other) {
    return Equal(item, other);
  });
}

Values SortedBy(const Values& items, const Values& keys, bool reverse) {
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](size_t i, size_t j) {
    const std::partial_ordering ordering = Compare(keys[i], keys[j]);
    // The algorithm's bounds rely on a strict weak order.
    if (ordering == std::partial_ordering::unordered) Fail("cannot sort NaN");
    return reverse ? ordering > 0 : ordering < 0;
  });
  Values sorted;
  for (const size_t i : order) sorted.push_back(items[i]);
  return sorted;
}

bool IsIterable(const Value& value) {
  return value.IsUndefined() || value.IsString() || value.HasItems() ||
         value.IsDict() || value.As<Generator>() != nullptr;
}

Values Iterate(const Value& value) {
  if (value.HasItems()) return value.items();
  Values items;
  if (value.IsString()) {
    for (std::string_view rest = value.text(); !rest.empty();) {
      Append(items, Encode(PopFront(rest)));
    }
  } else if (value.IsDict()) {
    for (const auto& [key, item] : value.dict().entries()) items.push_back(key);
  } else if (auto* generator = value.As<Generator>()) {
    while (const auto item = generator->Next()) items.push_back(*item);
  } else if (!value.IsUndefined()) {
    Fail("'", value.TypeName(), "' object is not iterable");
  }
  return items;
}

Values Unpack(const Value& value, size_t count) {
  Values items = Iterate(value);
  if (items.size() != count) {
    Fail("expected ", count, " values to unpack, but got ", items.size());
  }
  return items;
}

int64_t Length(const Value& value) {
  if (value.IsString()) return CountCharacters(value.text());
  if (value.HasItems()) return std::ssize(value.items());
  if (value.IsDict()) return std::ssize(value.dict().entries());
  if (value.IsUndefined()) return 0;
  Fail("an object of type '", value.TypeName(), "' has no length");
}

}  // namespace amoeba::jinja
