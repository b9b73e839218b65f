#include "coordinator/text/jinja/shadowing.h"

#include <iterator>
#include <set>
#include <string>
#include <vector>

namespace amoeba::jinja {
namespace {

// The names that one scope mentions outside its inner scopes.
class Frame {
 public:
  explicit Frame(const Frame* parent) : parent_(parent) {}

  void Shadow(Body& body) {
    Visit(body, /*conditional=*/false);
    for (Statement* block : inner_) {
      Frame frame(this);
      frame.DeclareParameters(*block);
      frame.Shadow(block->body);
      Frame(this).Shadow(block->otherwise);
    }
    body.insert(body.begin(), std::make_move_iterator(prologue_.begin()),
                std::make_move_iterator(prologue_.end()));
  }

 private:
  void DeclareParameters(const Statement& block) {
    if (block.type == Statement::kFor || block.type == Statement::kWith) {
      Read(*block.target);
    }
    names_.insert(block.signature.names.begin(), block.signature.names.end());
  }

  void Visit(Body& body, bool conditional) {
    for (Statement& statement : body) {
      const Statement::Type type = statement.type;
      Read(statement.value);
      if (type == Statement::kIf || type == Statement::kBranch) {
        Visit(statement.body, /*conditional=*/true);
        Visit(statement.otherwise, /*conditional=*/true);
        continue;
      }
      if (!statement.body.empty() || !statement.otherwise.empty()) {
        inner_.push_back(&statement);
      }
      if (statement.target.has_value() && type != Statement::kFor &&
          type != Statement::kWith) {
        if (!conditional) Assign(*statement.target);
        Read(*statement.target);
      }
    }
  }

  void Read(const Expression& expression) {
    if (expression.type == Expression::kName) names_.insert(expression.name);
    for (const Expression& operand : expression.operands) Read(operand);
  }

  void Assign(const Expression& target) {
    if (target.type == Expression::kTuple) {
      for (const Expression& operand : target.operands) Assign(operand);
    } else if (target.type == Expression::kName && !inner_.empty() &&
               !Knows(target.name)) {
      prologue_.push_back(
          {.type = Statement::kSet,
           .position = target.position,
           .value = {.literal = Value::Undefined("'" + target.name +
                                                 "' is not assigned yet")},
           .target = target});
    }
  }

  bool Knows(const std::string& name) const {
    return names_.contains(name) ||
           (parent_ != nullptr && parent_->Knows(name));
  }

  const Frame* parent_;
  std::set<std::string> names_;
  std::vector<Statement*> inner_;
  Body prologue_;
};

}  // namespace

void ShadowLateAssignments(Body& body) { Frame(nullptr).Shadow(body); }

}  // namespace amoeba::jinja
