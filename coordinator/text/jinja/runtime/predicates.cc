// Jinja's tests: what may follow `is`.

#include "coordinator/text/jinja/runtime/builtins.h"
#include "coordinator/text/jinja/runtime/operators.h"
#include "coordinator/text/jinja/runtime/printing.h"
#include "coordinator/text/jinja/runtime/string_methods.h"

namespace amoeba::jinja {
namespace {

template <Kind kKind>
bool HasKind(const Value& self) {
  return self.kind() == kKind;
}

template <bool kValue>
bool IsBool(const Value& self) {
  return self.kind() == Kind::kBool && self.Truthy() == kValue;
}

template <int kRemainder>
bool HasParity(const Value& self) {
  return Equal(Modulo(self, 2), kRemainder);
}

bool IsDivisible(const Value& self, const Value& divisor) {
  return Equal(Modulo(self, divisor), 0);
}

bool IsDefined(const Value& self) { return !self.IsUndefined(); }
bool IsNumber(const Value& self) { return self.IsNumber(); }
bool IsString(const Value& self) { return self.IsString(); }
bool IsSame(const Value& self, const Value& other) {
  return self.SameAs(other);
}

// Whatever has both a length and items to subscript.
bool IsSequence(const Value& self) {
  return IsIterable(self) && !self.IsObject() && !self.IsView();
}

bool IsCallable(const Value& self) {
  return self.IsUndefined() || (self.IsObject() && self.object().IsCallable());
}

Value IsLowerCase(const Value& self) {
  return CallStringMethod("islower", Str(self));
}

Value IsUpperCase(const Value& self) {
  return CallStringMethod("isupper", Str(self));
}

template <Builtin (*Find)(std::string_view)>
bool Names(const Value& self) {
  return self.IsString() && Find(self.text()) != nullptr;
}

constexpr NamedBuiltin kTests[] = {
    {"!=", OneArgument<NotEqual>},
    {"<", OneArgument<Less>},
    {"<=", OneArgument<AtMost>},
    {"==", OneArgument<Equal>},
    {">", OneArgument<Greater>},
    {">=", OneArgument<AtLeast>},
    {"boolean", NoArguments<HasKind<Kind::kBool>>},
    {"callable", NoArguments<IsCallable>},
    {"defined", NoArguments<IsDefined>},
    {"divisibleby", OneArgument<IsDivisible>},
    {"eq", OneArgument<Equal>},
    {"equalto", OneArgument<Equal>},
    {"escaped", NoArguments<HasKind<Kind::kMarkup>>},
    {"even", NoArguments<HasParity<0>>},
    {"false", NoArguments<IsBool<false>>},
    {"filter", NoArguments<Names<FindFilter>>},
    {"float", NoArguments<HasKind<Kind::kFloat>>},
    {"ge", OneArgument<AtLeast>},
    {"greaterthan", OneArgument<Greater>},
    {"gt", OneArgument<Greater>},
    {"in", OneArgument<IsIn>},
    {"integer", NoArguments<HasKind<Kind::kInt>>},
    {"iterable", NoArguments<IsIterable>},
    {"le", OneArgument<AtMost>},
    {"lessthan", OneArgument<Less>},
    {"lower", NoArguments<IsLowerCase>},
    {"lt", OneArgument<Less>},
    {"mapping", NoArguments<HasKind<Kind::kDict>>},
    {"ne", OneArgument<NotEqual>},
    {"none", NoArguments<HasKind<Kind::kNone>>},
    {"number", NoArguments<IsNumber>},
    {"odd", NoArguments<HasParity<1>>},
    {"sameas", OneArgument<IsSame>},
    {"sequence", NoArguments<IsSequence>},
    {"string", NoArguments<IsString>},
    {"test", NoArguments<Names<FindTest>>},
    {"true", NoArguments<IsBool<true>>},
    {"undefined", NoArguments<HasKind<Kind::kUndefined>>},
    {"upper", NoArguments<IsUpperCase>},
};

}  // namespace

Builtin FindTest(std::string_view name) { return FindBuiltin(kTests, name); }

}  // namespace amoeba::jinja
