// The part of `ShapeFinder` that keeps a shape from fitting a schema.
#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "coordinator/constraint/shape_finder.h"

namespace amoeba {
namespace {

using Type = Shape::Type;
using Shapes = ShapeFinder::Shapes;

// Once a shape has been split into this many, each part takes one way only.
constexpr size_t kMostParts = 16;

bool Lists(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::count(names, name) > 0;
}

// Whether a member of `shape` that is sure to be there has no place in
// `schema`.
bool HasAStranger(const Shape& shape, const OrderedJson& schema) {
  const OrderedJson* others = Keyword(schema, "additionalProperties");
  const OrderedJson* named = Keyword(schema, "properties");
  return others != nullptr && *others == false &&
         !schema.contains("patternProperties") &&
         std::ranges::any_of(shape.required, [&](const std::string& name) {
           return named == nullptr || !named->contains(name);
         });
}

}  // namespace

Shapes ShapeFinder::Settle(Drafts drafts) {
  Shapes all;
  for (Draft& draft : drafts) {
    if (!MayHaveValues(draft.shape)) continue;
    Shapes parts = {std::move(draft.shape)};
    for (const OrderedJson* schema : draft.to_avoid) {
      const bool may_split = parts.size() < kMostParts;
      for (const Shape& part : std::exchange(parts, {})) {
        Shapes ways = Avoid(part, *schema);
        if (ways.empty()) unavoidable_ = schema;
        if (!may_split && ways.size() > 1) ways.resize(1);
        Append(parts, std::move(ways));
      }
    }
    Append(all, std::move(parts));
  }
  return all;
}

Shapes ShapeFinder::Avoid(const Shape& shape, const OrderedJson& schema) {
  const absl::Cleanup leave = [&] { --depth_; };
  if (!Enter(schema)) return {};
  // Older drafts ignore what stands beside a reference.
  if (const OrderedJson* target = Target(schema)) return Avoid(shape, *target);
  if (Shape same = shape; AvoidsAtNoLoss(same, schema))
    return {std::move(same)};
  Shapes ways = BreakKeywords(shape, schema);
  Append(ways, BreakLogic(shape, schema));
  std::erase_if(ways, [&](Shape& way) { return !MayHaveValues(way); });
  return ways;
}

bool ShapeFinder::AvoidsAtNoLoss(Shape& shape, const OrderedJson& schema) {
  if (schema == false ||
      !HasType(schema,
               shape.type == Type::kNumber ? Type::kInteger : shape.type))
    return true;
  if (shape.type != Type::kObject || shape.values || !schema.is_object())
    return false;
  if (HasAStranger(shape, schema)) return true;
  const std::vector<std::string> names = shape.Names();
  for (const std::string& name :
       schema.value("required", std::vector<std::string>())) {
    if (Lists(names, name) && !shape.forbidden.contains(name)) continue;
    shape.forbidden.insert(name);
    return true;
  }
  const OrderedJson* named = Keyword(schema, "properties");
  return named != nullptr &&
         std::ranges::any_of(shape.required, [&](const std::string& name) {
           if (!named->contains(name)) return false;
           Demands both = shape.OfMember(name);
           both.push_back({&named->at(name)});
           if (!Find(both).empty()) return false;
           // That none was found is no proof, so the demand is still made.
           shape.members[name].push_back({&named->at(name), /*negated=*/true});
           return MayHaveValues(shape);
         });
}

Shapes ShapeFinder::BreakKeywords(const Shape& shape,
                                  const OrderedJson& schema) {
  Shapes ways;
  const auto way = [&]() -> Shape& { return ways.emplace_back(shape); };
  const OrderedJson* constant =
      document_.is_draft_4() ? nullptr : Keyword(schema, "const");
  if (const OrderedJson* list = Keyword(schema, "enum");
      list != nullptr || constant != nullptr) {
    std::vector<const OrderedJson*>& excluded = way().excluded;
    if (constant != nullptr) excluded.push_back(constant);
    for (size_t i = 0; constant == nullptr && i < list->size(); ++i)
      excluded.push_back(&(*list)[i]);
    std::erase_if(excluded, [&](const OrderedJson* value) {
      return !IsOfType(*value, shape.type);
    });
    if (excluded.empty()) return ways;
    if (!shape.values && shape.type != Type::kString) ways.clear();
  }
  if (shape.type == Type::kNumber && !HasType(schema, shape.type) &&
      shape.values) {
    std::erase_if(*way().values, [](const OrderedJson* value) {
      return IsOfType(*value, Type::kInteger);
    });
  }
  if (const auto [least, most] = RangeKeywords(shape.type); least != nullptr) {
    if (schema.contains(least))
      way().range.Lower(schema[least], /*exclusive=*/true);
    if (schema.contains(most))
      way().range.Raise(schema[most], /*exclusive=*/true);
  }
  if (shape.type == Type::kString && shape.values && schema.contains("pattern"))
    way().excluded_patterns.push_back(schema["pattern"]);
  if (const OrderedJson* items = Keyword(schema, "items");
      shape.type == Type::kArray && items != nullptr && !items->is_array() &&
      !schema.contains("prefixItems") &&
      !Find({{items, /*negated=*/true}}).empty()) {
    way().first_item.push_back({items, /*negated=*/true});
    ways.back().range.Raise(1);
  }
  if (shape.type != Type::kObject || !schema.is_object()) return ways;
  for (const std::string& name :
       schema.value("required", std::vector<std::string>()))
    way().forbidden.insert(name);
  for (const std::string& name : shape.Names()) {
    Shape with = shape;
    with.required.push_back(name);
    if (const OrderedJson* named = Keyword(schema, "properties");
        named != nullptr && named->contains(name)) {
      with.members[name].push_back({&named->at(name), /*negated=*/true});
    } else if (!HasAStranger(with, schema)) {
      continue;
    }
    ways.push_back(std::move(with));
  }
  return ways;
}

Shapes ShapeFinder::BreakLogic(const Shape& shape, const OrderedJson& schema) {
  Shapes ways;
  if (const OrderedJson* all = Keyword(schema, "allOf")) {
    for (const OrderedJson& part : *all) Append(ways, Avoid(shape, part));
  }
  for (const char* keyword : {"anyOf", "oneOf"}) {
    const OrderedJson* arms = Keyword(schema, keyword);
    if (arms == nullptr) continue;
    Draft none = {shape};
    for (const OrderedJson& arm : *arms) none.to_avoid.push_back(&arm);
    Append(ways, Settle({std::move(none)}));
  }
  if (const OrderedJson* negated = Keyword(schema, "not"))
    Append(ways, Settle(Fit({{shape}}, *negated)));
  if (const OrderedJson* condition = Keyword(schema, "if");
      condition != nullptr && !document_.is_draft_4()) {
    if (const OrderedJson* then = Keyword(schema, "then"))
      Append(ways, Settle(Fit({{shape, {then}}}, *condition)));
    if (const OrderedJson* otherwise = Keyword(schema, "else"))
      Append(ways, Settle({{shape, {condition, otherwise}}}));
  }
  return ways;
}

}  // namespace amoeba
