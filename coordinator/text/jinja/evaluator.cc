#include "coordinator/text/jinja/evaluator.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/thread_time.h"
#include "coordinator/text/jinja/expression_parser.h"
#include "coordinator/text/jinja/runtime/access.h"
#include "coordinator/text/jinja/runtime/objects.h"
#include "coordinator/text/jinja/runtime/operators.h"

namespace amoeba::jinja {
namespace {

constexpr int64_t kStepsBetweenClockReads = 4096;

}  // namespace

using enum Expression::Type;

Evaluator::Evaluator(absl::Duration time_limit)
    : time_limit_(time_limit), started_at_(ThreadTime()) {}

void Evaluator::Spend(int64_t steps) {
  steps_ += steps;
  if (steps_ > kMaxSteps) {
    Fail("the template runs past the limit of ", kMaxSteps, " steps");
  }
  if (steps_ - clock_read_at_step_ < kStepsBetweenClockReads) return;
  clock_read_at_step_ = steps_;
  if (ThreadTime() - started_at_ > time_limit_) {
    Fail("the template runs past the limit of ",
         absl::FormatDuration(time_limit_));
  }
}

Value Evaluator::Paid(Value value) {
  const bool container = value.HasItems() || value.IsDict();
  Spend(container ? Length(value) : value.weight() - 1);
  return value;
}

Value Evaluator::Evaluate(const Expression& expression, const Scope& scope) {
  const DepthGuard guard = Nest(expression.position);
  try {
    Spend(1);
    return Dispatch(expression, scope);
  } catch (Error& error) {
    if (!error.position.has_value()) error.position = expression.position;
    throw;
  }
}

Value Evaluator::Dispatch(const Expression& expression, const Scope& scope) {
  const auto operand = [&](size_t index) {
    return Evaluate(expression.operands[index], scope);
  };
  switch (expression.type) {
    case kName:
      return Look(expression.name, scope);
    case kList:
      return EvaluateOperands(expression, scope);
    case kTuple:
      return Value::Tuple(EvaluateOperands(expression, scope));
    case kDict:
      return EvaluateDict(expression, scope);
    case kAttribute:
      return GetAttribute(operand(0), expression.name);
    case kItem: {
      const Values parts = EvaluateOperands(expression, scope);
      if (parts[0].IsString()) Paid(parts[0]);
      return GetItem(parts[0], Paid(parts[1]));
    }
    case kSlice: {
      const Values parts = EvaluateOperands(expression, scope);
      return GetSlice(Paid(parts[0]), parts[1], parts[2], parts[3]);
    }
    case kCall:
      return EvaluateCall(expression, scope);
    case kFilter:
    case kTest:
      return EvaluateBuiltin(expression, scope);
    case kNot:
      return !operand(0).Truthy();
    case kBinary: {
      const Value left = operand(0);
      return Paid(expression.binary(left, operand(1)));
    }
    case kAnd:
    case kOr: {
      Value left = operand(0);
      return left.Truthy() == (expression.type == kOr) ? left : operand(1);
    }
    case kConditional:
      return operand(operand(1).Truthy() ? 0 : 2);
    case kComparison:
      return EvaluateComparison(expression, scope);
    case kLink:
    case kKeyword:
    case kSpread:
    case kSpreadKeywords:
      return operand(0);
    case kLiteral:
      break;
  }
  return expression.literal;
}

Value Evaluator::Look(const std::string& name, const Scope& scope) {
  const Value key = name;
  for (const Scope* each = &scope; each != nullptr; each = each->parent.get()) {
    if (const Value* value = each->variables.Find(key)) return *value;
  }
  if (auto global = globals_.Find(name)) return *global;
  return Value::Undefined("'" + name + "' is undefined");
}

Values Evaluator::EvaluateOperands(const Expression& expression,
                                   const Scope& scope) {
  Values values;
  for (const Expression& operand : expression.operands) {
    values.push_back(Evaluate(operand, scope));
  }
  return values;
}

Value Evaluator::EvaluateDict(const Expression& expression,
                              const Scope& scope) {
  const Values parts = EvaluateOperands(expression, scope);
  Dict dict;
  for (size_t i = 0; i < parts.size(); i += 2) {
    dict.Set(Paid(parts[i]), parts[i + 1]);
  }
  return dict;
}

Arguments Evaluator::EvaluateArguments(const Expression& call,
                                       const Scope& scope) {
  Arguments arguments;
  const auto add_keyword = [&](const Value& name, const Value& value) {
    if (arguments.keywords.Find(name.text()) != nullptr) {
      Fail("the argument '", name.text(), "' is given twice");
    }
    arguments.keywords.Set(name, value);
  };
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    const Value value = Paid(Evaluate(argument, scope));
    if (argument.type == kKeyword) {
      add_keyword(argument.name, value);
    } else if (argument.type == kSpreadKeywords) {
      for (const auto& [name, item] : value.dict().entries()) {
        add_keyword(name, item);
      }
    } else if (argument.type == kSpread) {
      for (const Value& item : Iterate(value)) {
        Append(arguments.positional, item);
      }
    } else {
      arguments.positional.push_back(value);
    }
  }
  return arguments;
}

Value Evaluator::EvaluateCall(const Expression& expression,
                              const Scope& scope) {
  const Expression& callee = expression.operands[0];
  // A method may read all of its subject.
  const Value function =
      callee.type == kAttribute
          ? GetAttribute(Paid(Evaluate(callee.operands[0], scope)), callee.name)
          : Evaluate(callee, scope);
  const Arguments arguments = EvaluateArguments(expression, scope);
  return Paid(function.object().Call(arguments));
}

Value Evaluator::EvaluateBuiltin(const Expression& expression,
                                 const Scope& scope) {
  if (expression.builtin == nullptr) throw UnknownBuiltin(expression);
  const Value subject = Evaluate(expression.operands[0], scope);
  if (expression.type == kFilter) {
    Paid(subject);
  } else if (expression.name == "lower" || expression.name == "upper") {
    Spend(subject.weight());  // No other test reads all of its subject.
  }
  return Paid(
      expression.builtin(subject, EvaluateArguments(expression, scope)));
}

Value Evaluator::EvaluateComparison(const Expression& expression,
                                    const Scope& scope) {
  Value left = Evaluate(expression.operands[0], scope);
  for (const Expression& link : std::span(expression.operands).subspan(1)) {
    Value right = Paid(Evaluate(link, scope));
    Spend(std::min(left.weight(), right.weight()) - 1);
    if (!link.binary(left, right).Truthy()) return false;
    left = std::move(right);
  }
  return true;
}

void Evaluator::Assign(const Expression& target, const Value& value,
                       Scope& scope) {
  Spend(1);
  if (target.type == kName) {
    scope.variables.Set(target.name, value);
  } else if (target.type == kAttribute) {
    const Value owner = Evaluate(target.operands[0], scope);
    auto* space = owner.As<Namespace>();
    if (space == nullptr) Fail("only a namespace's attributes can be set");
    space->attributes().Set(target.name, value);
  } else {
    const Values items = Unpack(value, target.operands.size());
    for (size_t i = 0; i < items.size(); ++i) {
      Assign(target.operands[i], items[i], scope);
    }
  }
}

}  // namespace amoeba::jinja
