#include "coordinator/text/jinja/runtime/arguments.h"

#include <algorithm>

#include "coordinator/text/jinja/runtime/error.h"

namespace amoeba::jinja {

Value Arguments::Only() const { return Bind({{"value"}})[0]; }

void Arguments::ExpectNone() const { BindTo({}, {}); }

void Arguments::BindTo(std::span<const Parameter> parameters,
                       std::span<Value> bound) const {
  if (positional.size() > parameters.size()) {
    Fail("expected at most ", parameters.size(), " arguments, but got ",
         positional.size());
  }
  for (const auto& [name, value] : keywords.entries()) {
    const auto rest = parameters.subspan(positional.size());
    if (std::ranges::find(rest, name.text(), &Parameter::name) == rest.end()) {
      Fail("unexpected keyword argument '", name.text(), "'");
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, fallback] = parameters[i];
    if (i < positional.size()) {
      bound[i] = positional[i];
    } else if (const Value* value = keywords.Find(name)) {
      bound[i] = *value;
    } else if (fallback.has_value()) {
      bound[i] = *fallback;
    } else {
      Fail("the argument '", name, "' is missing");
    }
  }
}

Builtin FindBuiltin(std::span<const NamedBuiltin> table,
                    std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found == table.end() ? nullptr : found->function;
}

}  // namespace amoeba::jinja
