#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_ARGUMENTS_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_ARGUMENTS_H_

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "coordinator/text/jinja/runtime/value.h"

namespace amoeba::jinja {

// Required unless it has a fallback.
struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;
};

// What a call passes.
struct Arguments {
  // One value for each parameter, matched as Python does.
  template <size_t N>
  std::array<Value, N> Bind(const Parameter (&parameters)[N]) const {
    std::array<Value, N> bound;
    BindTo(parameters, bound);
    return bound;
  }
  // The argument of a function that takes exactly one.
  Value Only() const;
  void ExpectNone() const;
  void BindTo(std::span<const Parameter> parameters,
              std::span<Value> bound) const;

  Values positional;
  Dict keywords;
};

// A filter, test or method, applied to `self`.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

struct NamedBuiltin {
  std::string_view name;
  Builtin function;
};

// Null if `table` has no such name.
Builtin FindBuiltin(std::span<const NamedBuiltin> table, std::string_view name);

// Makes a built-in of a function that takes nothing but `self`.
template <auto Function>
Value NoArguments(const Value& self, const Arguments& arguments) {
  arguments.ExpectNone();
  return Function(self);
}

// Makes a built-in of a function that takes `self` and one more value.
template <auto Function>
Value OneArgument(const Value& self, const Arguments& arguments) {
  return Function(self, arguments.Only());
}

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_ARGUMENTS_H_
