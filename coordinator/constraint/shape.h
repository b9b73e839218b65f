#ifndef AMOEBA_COORDINATOR_CONSTRAINT_SHAPE_H_
#define AMOEBA_COORDINATOR_CONSTRAINT_SHAPE_H_

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/json.h"
#include "coordinator/constraint/pattern.h"

namespace amoeba {

// A schema that a value must fit, or must not.
struct Demand {
  const OrderedJson* schema = nullptr;
  bool negated = false;

  bool operator==(const Demand&) const = default;
  auto operator<=>(const Demand&) const = default;
};
using Demands = std::vector<Demand>;

// Values of one type, with no choice left between schemas. What its members
// and items must be is worked out only on request, so schemas may recurse.
struct Shape {
  enum class Type : uint8_t {
    kObject,
    kArray,
    kString,
    kInteger,
    kNumber,
    kBoolean,
    kNull
  };

  // Of the value itself for numbers, and otherwise of its size.
  struct Range {
    void Raise(double bound, bool exclusive = false);
    void Lower(double bound, bool exclusive = false);
    bool Has(double value) const;
    bool empty() const {
      return least > most || (least == most && !Has(least));
    }
    // The whole numbers in it, as sizes.
    int64_t least_size() const;
    int64_t most_size() const;

    double least = -std::numeric_limits<double>::infinity();
    double most = std::numeric_limits<double>::infinity();
    bool least_excluded = false;
    bool most_excluded = false;
  };

  // What `name` or the item at `index` must be.
  Demands OfMember(const std::string& name) const;
  Demands OfItem(size_t index) const;
  // The members that its schemas name, in their order.
  std::vector<std::string> Names() const;
  // How many items have schemas of their own.
  size_t tuple_size() const;

  Type type = Type::kObject;
  // Those that it fits. Their keywords for its type apply.
  std::vector<const OrderedJson*> schemas;
  std::optional<std::vector<const OrderedJson*>> values;  // If it has so few.
  std::vector<const OrderedJson*> excluded;
  std::vector<std::string> excluded_patterns;
  Range range;
  std::vector<std::string> required;
  std::set<std::string> forbidden;
  std::map<std::string, Demands> members;  // Beyond what `schemas` say.
  Demands first_item;                      // Likewise.
};

bool IsOfType(const OrderedJson& value, Shape::Type type);
// As JSON Schema compares them: the order of members does not count.
bool AreEqual(const OrderedJson& a, const OrderedJson& b);
// Whether a schema's pattern matches within `text`. Nothing if RE2 lacks a part
// of it.
std::optional<bool> Matches(const std::string& pattern,
                            const std::string& text);
// The schema for members that `schema` has neither a name nor a pattern for.
const OrderedJson* OtherMembers(const OrderedJson& schema);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_CONSTRAINT_SHAPE_H_
