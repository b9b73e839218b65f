#include "coordinator/text/jinja/renderer.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "coordinator/text/jinja/evaluator.h"
#include "coordinator/text/jinja/runtime/objects.h"
#include "coordinator/text/jinja/runtime/operators.h"
#include "coordinator/text/jinja/runtime/printing.h"

namespace amoeba::jinja {
namespace {

using ScopePtr = std::shared_ptr<Scope>;

ScopePtr Inside(ScopePtr parent) {
  return std::make_shared<Scope>(std::move(parent));
}

// Macros and loops refer to their scope weakly, because the scope holds them.
ScopePtr Lock(const std::weak_ptr<Scope>& scope) {
  if (scope.expired()) Fail("a macro or loop is called after its block ended");
  return scope.lock();
}

class Renderer {
 public:
  enum class Flow : uint8_t { kNext, kBreak, kContinue };

  explicit Renderer(absl::Duration time_limit) : evaluator_(time_limit) {}

  Flow Run(const Body& body, const ScopePtr& scope, MarkedText& out) {
    for (const Statement& statement : body) {
      const DepthGuard guard = evaluator_.Nest(statement.position);
      try {
        evaluator_.Spend(1);
        const Flow flow = Execute(statement, scope, out);
        if (flow != Flow::kNext) return flow;
      } catch (Error& error) {
        if (!error.position.has_value()) error.position = statement.position;
        throw;
      }
    }
    return Flow::kNext;
  }

 private:
  Flow Execute(const Statement& statement, const ScopePtr& scope,
               MarkedText& out) {
    const auto value = [&] {
      return evaluator_.Evaluate(statement.value, *scope);
    };
    switch (statement.type) {
      case Statement::kPrint:
        Print(ToString(value()), out);
        break;
      case Statement::kIf:
        return Run(ChooseBranch(statement, *scope), scope, out);
      case Statement::kBranch:
        break;  // Run by its `if`.
      case Statement::kFor:
        return RunLoop(statement, value(), 0, scope, out);
      case Statement::kSet:
        evaluator_.Assign(*statement.target, value(), *scope);
        break;
      case Statement::kCapture:
        return RunCapture(statement, scope, out);
      case Statement::kWith:
        return Run(statement.body, Bind(statement, value(), scope), out);
      case Statement::kMacro:
        evaluator_.Assign(*statement.target, MakeMacro(statement, scope),
                          *scope);
        break;
      case Statement::kCall:
        RunCall(statement, scope, out);
        break;
      case Statement::kBreak:
        return Flow::kBreak;
      case Statement::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  void Print(const Value& text, MarkedText& out) {
    evaluator_.Spend(std::ssize(text.text()) / kBytesPerStep);
    Append(out, text.marked());
  }

  // A new scope in which the statement's target is `value`.
  ScopePtr Bind(const Statement& statement, const Value& value,
                const ScopePtr& scope) {
    ScopePtr inner = Inside(scope);
    evaluator_.Assign(*statement.target, value, *inner);
    return inner;
  }

  const Body& ChooseBranch(const Statement& statement, const Scope& scope) {
    for (const Statement& branch : statement.body) {
      if (evaluator_.Evaluate(branch.value, scope).Truthy()) return branch.body;
    }
    return statement.otherwise;
  }

  Flow RunLoop(const Statement& statement, const Value& subject, int level,
               const ScopePtr& scope, MarkedText& out) {
    Callback recurse;
    if (statement.recursive) {
      recurse = [this, &statement, level,
                 home = std::weak_ptr(scope)](const Arguments& arguments) {
        MarkedText text;
        RunLoop(statement, arguments.Only(), level + 1, Lock(home), text);
        return Value(std::move(text));
      };
    }
    Values items = Iterate(subject);
    evaluator_.Spend(std::ssize(items));
    Loop::Filter filter;
    if (statement.condition.has_value()) {
      filter = [this, &statement,
                home = std::weak_ptr(scope)](const Value& item) {
        const ScopePtr inner = Bind(statement, item, Lock(home));
        return evaluator_.Evaluate(*statement.condition, *inner).Truthy();
      };
    }
    const auto loop = std::make_shared<Loop>(
        std::move(items), level, std::move(filter), std::move(recurse));
    // Jinja runs `else` unless some pass reached the end of the body.
    bool finished_a_pass = false;
    while (const std::optional<Value> item = loop->Advance()) {
      const ScopePtr inner = Bind(statement, *item, scope);
      inner->variables.Set("loop", Value(loop));
      const Flow flow = Run(statement.body, inner, out);
      if (flow == Flow::kBreak) break;
      finished_a_pass = finished_a_pass || flow == Flow::kNext;
    }
    if (finished_a_pass) return Flow::kNext;
    return Run(statement.otherwise, Inside(scope), out);
  }

  Flow RunCapture(const Statement& statement, const ScopePtr& scope,
                  MarkedText& out) {
    const ScopePtr inner = Inside(scope);
    MarkedText text;
    const Flow flow = Run(statement.body, inner, text);
    if (flow != Flow::kNext) return flow;
    inner->variables.Set(kBlockText, std::move(text));
    const Value filtered = evaluator_.Evaluate(statement.value, *inner);
    if (statement.target.has_value()) {
      evaluator_.Assign(*statement.target, filtered, *scope);
    } else {
      Print(filtered, out);
    }
    return Flow::kNext;
  }

  void RunCall(const Statement& statement, const ScopePtr& scope,
               MarkedText& out) {
    const Value macro =
        evaluator_.Evaluate(statement.value.operands[0], *scope);
    Arguments arguments = evaluator_.EvaluateArguments(statement.value, *scope);
    arguments.keywords.Set("caller", MakeMacro(statement, scope));
    Print(macro.object().Call(arguments), out);
  }

  Value MakeMacro(const Statement& statement, const ScopePtr& scope) {
    return MakeFunction([this, &statement, home = std::weak_ptr(scope)](
                            const Arguments& arguments) {
      const ScopePtr inner = Inside(Lock(home));
      BindParameters(statement.signature, arguments, *inner);
      MarkedText text;
      Run(statement.body, inner, text);
      return Value(std::move(text));
    });
  }

  void BindParameters(const Signature& signature, const Arguments& arguments,
                      Scope& scope) {
    const std::vector<std::string>& names = signature.names;
    const Values& positional = arguments.positional;
    evaluator_.Spend(std::ssize(names));
    const size_t given = std::min(positional.size(), names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      const Value* value =
          i < given ? &positional[i] : arguments.keywords.Find(names[i]);
      scope.variables.Set(names[i],
                          value != nullptr
                              ? *value
                              : Value::Undefined("the parameter '" + names[i] +
                                                 "' was not provided"));
    }
    BindExtras(signature, arguments, scope);
    // Defaults are evaluated at each call, and see the other parameters.
    const size_t first_default = names.size() - signature.defaults.size();
    for (size_t i = std::max(given, first_default); i < names.size(); ++i) {
      if (arguments.keywords.Find(names[i]) != nullptr) continue;
      scope.variables.Set(
          names[i],
          evaluator_.Evaluate(signature.defaults[i - first_default], scope));
    }
  }

  // The arguments that no parameter takes.
  static void BindExtras(const Signature& signature, const Arguments& arguments,
                         Scope& scope) {
    const Values& positional = arguments.positional;
    const auto given =
        std::min(std::ssize(positional), std::ssize(signature.names));
    if (signature.takes_varargs) {
      scope.variables.Set("varargs", Value::Tuple({positional.begin() + given,
                                                   positional.end()}));
    } else if (given < std::ssize(positional)) {
      Fail("the macro takes at most ", given, " arguments");
    }
    if (signature.takes_caller) {
      scope.variables.Set("caller", Value::Undefined("there is no caller"));
    }
    Dict kwargs;
    for (const auto& [name, value] : arguments.keywords.entries()) {
      if (std::count(signature.names.begin() + given, signature.names.end(),
                     name.text()) > 0) {
        continue;
      }
      if (signature.takes_caller && name.text() == "caller") {
        scope.variables.Set(name, value);
      } else if (signature.takes_kwargs) {
        kwargs.Set(name, value);
      } else {
        Fail("the macro takes no keyword argument '", name.text(), "'");
      }
    }
    if (signature.takes_kwargs)
      scope.variables.Set("kwargs", std::move(kwargs));
  }

  Evaluator evaluator_;
};

}  // namespace

MarkedText RenderBody(const Body& body, Dict variables,
                      absl::Duration time_limit) {
  MarkedText out;
  Renderer(time_limit)
      .Run(body, std::make_shared<Scope>(nullptr, std::move(variables)), out);
  return out;
}

}  // namespace amoeba::jinja
