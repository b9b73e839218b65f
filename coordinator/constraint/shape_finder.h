#ifndef AMOEBA_COORDINATOR_CONSTRAINT_SHAPE_FINDER_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_SHAPE_FINDER_H_

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/constraint/schema_document.h"
#include "coordinator/constraint/shape.h"

namespace amoeba {

// Resolves the logic of a schema, such as allOf, oneOf, not and if, into
// shapes. Not thread-safe.
//
// Every value of a shape meets the demands. The reverse holds for all but what
// is negated: there are many ways to break a schema, and it follows only a few.
class ShapeFinder {
 public:
  using Shapes = std::vector<Shape>;

  // `document` outlives it.
  explicit ShapeFinder(const SchemaDocument& document) : document_(document) {}

  // The result lasts as long as the finder, and means nothing after a fault.
  const Shapes& Find(const Demands& demands);
  bool Admits(const Demands& demands, const OrderedJson& value);
  bool Admits(const Shape& shape, const OrderedJson& value);
  bool AdmitsName(const Shape& shape, const std::string& name);

  // Keeps the first.
  void Refuse(const OrderedJson& schema, std::string_view keyword,
              std::string_view why) {
    fault_.Update(document_.Unenforceable(schema, keyword, why));
  }
  const absl::Status& fault() const { return fault_; }
  // The last schema that left a shape no way to avoid it. May be null.
  const OrderedJson* unavoidable() const { return unavoidable_; }

 private:
  // A shape in the making. What it must not fit is left until all else is
  // known, when there is mostly a way to avoid that at no loss.
  struct Draft {
    Shape shape;
    std::vector<const OrderedJson*> to_avoid;
  };
  using Drafts = std::vector<Draft>;

  // Whether to go into `schema`, which then counts until `depth_` is lowered.
  bool Enter(const OrderedJson& schema);
  const OrderedJson* Target(const OrderedJson& schema);
  Drafts Fit(Drafts drafts, const OrderedJson& schema);
  bool FitKeywords(Shape& shape, const OrderedJson& schema);
  Drafts FitChoices(Drafts drafts, const OrderedJson& schema);
  Drafts FitDependencies(Drafts drafts, const OrderedJson& schema);

  // These are in shape_avoidance.cc.
  Shapes Settle(Drafts drafts);
  Shapes Avoid(const Shape& shape, const OrderedJson& schema);
  bool AvoidsAtNoLoss(Shape& shape, const OrderedJson& schema);
  Shapes BreakKeywords(const Shape& shape, const OrderedJson& schema);
  Shapes BreakLogic(const Shape& shape, const OrderedJson& schema);

  // Also drops those of its values that it does not admit.
  bool MayHaveValues(Shape& shape);

  const SchemaDocument& document_;
  std::map<Demands, Shapes> found_;
  std::set<Demands> open_;  // Those of `found_` that are still being found.
  int depth_ = 0;
  absl::Status fault_;
  const OrderedJson* unavoidable_ = nullptr;
};

// Whether the type of `schema` has all of `type`.
bool HasType(const OrderedJson& schema, Shape::Type type);
// The keywords that bound `Shape::range` for a type. Null if it has none.
std::pair<const char*, const char*> RangeKeywords(Shape::Type type);

template <typename T>
void Append(std::vector<T>& all, std::vector<T> more) {
  std::ranges::move(more, std::back_inserter(all));
}

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_SHAPE_FINDER_H_
