#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_EVALUATOR_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_EVALUATOR_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "coordinator/text/jinja/runtime/arguments.h"
#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/globals.h"
#include "coordinator/text/jinja/runtime/limits.h"
#include "coordinator/text/jinja/runtime/value.h"
#include "coordinator/text/jinja/syntax.h"

namespace amoeba::jinja {

// The variables of the template, or of one pass through a loop, macro or other
// block. Assignments never reach the parent. Only the call stack owns scopes.
struct Scope {
  std::shared_ptr<Scope> parent;
  Dict variables;
};

// Evaluates the expressions of one rendering, and holds it to the limits on
// work and depth.
class Evaluator {
 public:
  explicit Evaluator(absl::Duration time_limit);

  Value Evaluate(const Expression& expression, const Scope& scope);
  // The arguments of a call, filter or test.
  Arguments EvaluateArguments(const Expression& call, const Scope& scope);
  void Assign(const Expression& target, const Value& value, Scope& scope);

  void Spend(int64_t steps);
  DepthGuard Nest(Position position) {
    return {depth_, kMaxEvaluationDepth, position};
  }

 private:
  Value Dispatch(const Expression& expression, const Scope& scope);
  Value Look(const std::string& name, const Scope& scope);
  Values EvaluateOperands(const Expression& expression, const Scope& scope);
  Value EvaluateDict(const Expression& expression, const Scope& scope);
  Value EvaluateCall(const Expression& expression, const Scope& scope);
  Value EvaluateBuiltin(const Expression& expression, const Scope& scope);
  Value EvaluateComparison(const Expression& expression, const Scope& scope);
  // Pays for reading or building the top level of `value`.
  Value Paid(Value value);

  Globals globals_;
  const absl::Duration time_limit_;
  const absl::Duration started_at_;  // On the thread's own clock.
  int64_t steps_ = 0;
  int64_t clock_read_at_step_ = 0;
  int depth_ = 0;
};

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_EVALUATOR_H_
