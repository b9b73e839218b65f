#include "coordinator/constraint/shape_finder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "coordinator/text/unicode.h"

namespace amoeba {
namespace {

using Type = Shape::Type;

constexpr int kMaxDepth = 200;
constexpr size_t kMaxShapes = 2048;
constexpr std::array kTypeNames = {"object", "array",   "string", "integer",
                                   "number", "boolean", "null"};

void KeepOnly(Shape& shape, const std::vector<const OrderedJson*>& allowed) {
  std::vector<const OrderedJson*> values = shape.values.value_or(allowed);
  std::erase_if(values, [&](const OrderedJson* value) {
    return !IsOfType(*value, shape.type) ||
           (shape.values &&
            std::ranges::none_of(allowed, [&](const OrderedJson* other) {
              return AreEqual(*value, *other);
            }));
  });
  shape.values = std::move(values);
}

void FitRange(Shape& shape, const OrderedJson& schema) {
  const auto [least, most] = RangeKeywords(shape.type);
  if (least == nullptr) return;
  const bool is_number =
      shape.type == Type::kInteger || shape.type == Type::kNumber;
  const auto bound = [&](const char* name, const char* exclusive_name,
                         auto apply) {
    const OrderedJson* exclusive =
        is_number ? Keyword(schema, exclusive_name) : nullptr;
    if (exclusive != nullptr && exclusive->is_number())
      (shape.range.*apply)(exclusive->get<double>(), true);
    // Draft 4 has a flag beside the bound.
    if (const OrderedJson* value = Keyword(schema, name))
      (shape.range.*apply)(value->get<double>(),
                           exclusive != nullptr && *exclusive == true);
  };
  bound(least, "exclusiveMinimum", &Shape::Range::Raise);
  bound(most, "exclusiveMaximum", &Shape::Range::Lower);
}

// Whether it has only keywords that `Shape` can take for additionalProperties.
bool IsFlat(const OrderedJson& schema) {
  return std::ranges::none_of(
      std::array{"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas",
                 "contains"},
      [&](const char* keyword) { return schema.contains(keyword); });
}

}  // namespace

bool HasType(const OrderedJson& schema, Type type) {
  const OrderedJson* types = Keyword(schema, "type");
  // A single name is a list of one to this loop.
  return types == nullptr ||
         std::ranges::any_of(*types, [&](const OrderedJson& name) {
           return name == kTypeNames[static_cast<int>(type)] ||
                  (type == Type::kInteger && name == "number");
         });
}

std::pair<const char*, const char*> RangeKeywords(Type type) {
  switch (type) {
    case Type::kObject:
      return {"minProperties", "maxProperties"};
    case Type::kArray:
      return {"minItems", "maxItems"};
    case Type::kString:
      return {"minLength", "maxLength"};
    case Type::kInteger:
    case Type::kNumber:
      return {"minimum", "maximum"};
    default:
      return {};
  }
}

const ShapeFinder::Shapes& ShapeFinder::Find(const Demands& demands) {
  // One that asks for itself, through a schema's members, finds nothing.
  const auto [found, is_new] = found_.try_emplace(demands);
  if (!is_new) return found->second;
  open_.insert(demands);
  static const OrderedJson& constants = *new OrderedJson{true, false, nullptr};
  Drafts drafts;
  for (const Type type :
       {Type::kObject, Type::kArray, Type::kString, Type::kNumber})
    drafts.push_back({{.type = type}});
  drafts.push_back(
      {{.type = Type::kBoolean, .values = {{&constants[0], &constants[1]}}}});
  drafts.push_back({{.type = Type::kNull, .values = {{&constants[2]}}}});
  for (const auto& [schema, negated] : demands) {
    if (!negated) {
      drafts = Fit(std::move(drafts), *schema);
      continue;
    }
    for (Draft& draft : drafts) draft.to_avoid.push_back(schema);
  }
  found->second = Settle(std::move(drafts));
  open_.erase(demands);
  return found->second;
}

bool ShapeFinder::Enter(const OrderedJson& schema) {
  fault_.Update(document_.Check(schema));
  if (depth_ >= kMaxDepth)
    Refuse(schema, "$ref",
           absl::StrCat("it leads to itself, or past ", kMaxDepth, " levels"));
  ++depth_;
  return fault_.ok();
}

const OrderedJson* ShapeFinder::Target(const OrderedJson& schema) {
  if (!schema.contains("$ref")) return nullptr;
  const absl::StatusOr<const OrderedJson*> target = document_.Resolve(schema);
  fault_.Update(target.status());
  return target.value_or(nullptr);
}

ShapeFinder::Drafts ShapeFinder::Fit(Drafts drafts, const OrderedJson& schema) {
  if (drafts.empty()) return {};
  const absl::Cleanup leave = [&] { --depth_; };
  if (!Enter(schema) || schema == false) return {};
  std::erase_if(
      drafts, [&](Draft& draft) { return !FitKeywords(draft.shape, schema); });
  if (const OrderedJson* target = Target(schema))
    drafts = Fit(std::move(drafts), *target);
  if (const OrderedJson* all = Keyword(schema, "allOf")) {
    for (const OrderedJson& part : *all) drafts = Fit(std::move(drafts), part);
  }
  if (const OrderedJson* negated = Keyword(schema, "not")) {
    for (Draft& draft : drafts) draft.to_avoid.push_back(negated);
  }
  return FitDependencies(FitChoices(std::move(drafts), schema), schema);
}

bool ShapeFinder::FitKeywords(Shape& shape, const OrderedJson& schema) {
  if (const OrderedJson* types = Keyword(schema, "type")) {
    for (const OrderedJson& name : *types) {
      if (std::ranges::count(kTypeNames, name.get<std::string>()) == 0)
        Refuse(schema, "type", absl::StrCat(name.dump(), " is no type"));
    }
  }
  const OrderedJson* step = Keyword(schema, "multipleOf");
  if (shape.type == Type::kNumber &&
      (!HasType(schema, shape.type) ||
       (step != nullptr && IsOfType(*step, Type::kInteger))))
    shape.type = Type::kInteger;
  if (!HasType(schema, shape.type)) return false;
  shape.schemas.push_back(&schema);
  if (const OrderedJson* value = Keyword(schema, "const"))
    KeepOnly(shape, {value});
  if (const OrderedJson* list = Keyword(schema, "enum")) {
    std::vector<const OrderedJson*> values;
    for (const OrderedJson& value : *list) values.push_back(&value);
    KeepOnly(shape, values);
  }
  FitRange(shape, schema);
  if (const OrderedJson* required = Keyword(schema, "required");
      required != nullptr && shape.type == Type::kObject) {
    Append(shape.required, required->get<std::vector<std::string>>());
  }
  if (const OrderedJson* wanted = Keyword(schema, "contains");
      wanted != nullptr && shape.type == Type::kArray) {
    if (schema.contains("maxContains") || schema.value("minContains", 1.0) > 1)
      Refuse(schema, "contains", "matches cannot be counted");
    shape.first_item.push_back({wanted});
    shape.range.Raise(1);
  }
  const char* unevaluated =
      shape.type == Type::kArray ? "unevaluatedItems" : "unevaluatedProperties";
  if (shape.type <= Type::kArray && schema.contains(unevaluated) &&
      schema[unevaluated] != true && !IsFlat(schema)) {
    Refuse(schema, unevaluated, "it depends on which other schemas apply");
  }
  return !shape.range.empty() && (!shape.values || !shape.values->empty());
}

ShapeFinder::Drafts ShapeFinder::FitChoices(Drafts drafts,
                                            const OrderedJson& schema) {
  const auto settle_on = [&](Drafts chosen, const char* keyword) {
    if (chosen.size() > kMaxShapes)
      Refuse(schema, keyword,
             absl::StrCat("it makes more than ", kMaxShapes, " cases"));
    drafts = std::move(chosen);
  };
  for (const char* keyword : {"anyOf", "oneOf"}) {
    const OrderedJson* arms = Keyword(schema, keyword);
    if (arms == nullptr) continue;
    Drafts chosen;
    for (const OrderedJson& arm : *arms) {
      for (Draft& draft : Fit(drafts, arm)) {
        for (const OrderedJson& other : *arms) {
          if (keyword[0] == 'o' && &other != &arm)
            draft.to_avoid.push_back(&other);
        }
        chosen.push_back(std::move(draft));
      }
    }
    settle_on(std::move(chosen), keyword);
  }
  if (const OrderedJson* condition = Keyword(schema, "if")) {
    const auto fit = [&](Drafts some, const char* branch) {
      return schema.contains(branch) ? Fit(std::move(some), schema[branch])
                                     : some;
    };
    Drafts chosen = fit(Fit(drafts, *condition), "then");
    // Conditions on one member mostly exclude each other.
    std::erase_if(chosen,
                  [&](Draft& draft) { return !MayHaveValues(draft.shape); });
    for (Draft& draft : drafts) draft.to_avoid.push_back(condition);
    Append(chosen, fit(std::exchange(drafts, {}), "else"));
    settle_on(std::move(chosen), "if");
  }
  return drafts;
}

ShapeFinder::Drafts ShapeFinder::FitDependencies(Drafts drafts,
                                                 const OrderedJson& schema) {
  for (const char* keyword :
       {"dependencies", "dependentRequired", "dependentSchemas"}) {
    const OrderedJson* rules = Keyword(schema, keyword);
    if (rules == nullptr) continue;
    for (const auto& rule : rules->items()) {
      Drafts with;
      for (Draft& draft : drafts) {
        Shape& shape = draft.shape;
        if (shape.type != Type::kObject || shape.forbidden.contains(rule.key()))
          continue;
        Shape& other = with.emplace_back(draft).shape;
        other.required.push_back(rule.key());
        if (rule.value().is_array())
          Append(other.required, rule.value().get<std::vector<std::string>>());
        shape.forbidden.insert(rule.key());
      }
      Append(drafts, rule.value().is_array()
                         ? std::move(with)
                         : Fit(std::move(with), rule.value()));
      std::erase_if(drafts,
                    [&](Draft& draft) { return !MayHaveValues(draft.shape); });
      if (drafts.size() <= kMaxShapes) continue;
      Refuse(schema, keyword,
             absl::StrCat("it makes more than ", kMaxShapes, " cases"));
      return {};
    }
  }
  return drafts;
}

bool ShapeFinder::MayHaveValues(Shape& shape) {
  if (shape.values) {
    std::vector<const OrderedJson*> values =
        *std::exchange(shape.values, std::nullopt);
    std::erase_if(values, [&](const OrderedJson* value) {
      return !Admits(shape, *value);
    });
    return !shape.values.emplace(std::move(values)).empty();
  }
  return !shape.range.empty() &&
         std::ranges::none_of(shape.required, [&](const std::string& name) {
           if (shape.forbidden.contains(name)) return true;
           // One that is still being found may well have values.
           const Demands demands = shape.OfMember(name);
           return !open_.contains(demands) && Find(demands).empty();
         });
}

bool ShapeFinder::Admits(const Demands& demands, const OrderedJson& value) {
  return std::ranges::any_of(
      Find(demands), [&](const Shape& shape) { return Admits(shape, value); });
}

bool ShapeFinder::AdmitsName(const Shape& shape, const std::string& name) {
  return !shape.forbidden.contains(name) &&
         std::ranges::all_of(shape.schemas, [&](const OrderedJson* schema) {
           const OrderedJson* names = Keyword(*schema, "propertyNames");
           return names == nullptr || Admits(Demands{{names}}, name);
         });
}

bool ShapeFinder::Admits(const Shape& shape, const OrderedJson& value) {
  const auto is_it = [&](const OrderedJson* other) {
    return AreEqual(value, *other);
  };
  const auto all_hold = [&](const char* keyword, const auto& holds) {
    return std::ranges::all_of(shape.schemas, [&](const OrderedJson* schema) {
      return !schema->contains(keyword) || holds(schema->at(keyword));
    });
  };
  if (!IsOfType(value, shape.type) ||
      std::ranges::any_of(shape.excluded, is_it) ||
      (shape.values && std::ranges::none_of(*shape.values, is_it))) {
    return false;
  }
  if (value.is_number()) {
    return shape.range.Has(value) && all_hold("multipleOf", [&](double step) {
             return std::fmod(value.get<double>(), step) == 0;
           });
  }
  if (value.is_string()) {
    return shape.range.Has(static_cast<double>(
               DecodeUtf8(value.get<std::string>()).size())) &&
           all_hold("pattern",
                    [&](const std::string& pattern) {
                      return Matches(pattern, value) == true;
                    }) &&
           std::ranges::all_of(shape.excluded_patterns,
                               [&](const std::string& pattern) {
                                 return Matches(pattern, value) == false;
                               });
  }
  if (!value.is_structured()) return true;
  for (size_t index = 0; const auto& item : value.items()) {
    const bool fits =
        value.is_array() ? Admits(shape.OfItem(index++), item.value())
                         : AdmitsName(shape, item.key()) &&
                               Admits(shape.OfMember(item.key()), item.value());
    if (!fits) return false;
  }
  return shape.range.Has(static_cast<double>(value.size())) &&
         std::ranges::all_of(
             shape.required,
             [&](const std::string& name) { return value.contains(name); }) &&
         all_hold("uniqueItems", [&](const OrderedJson& unique) {
           return unique != true || !value.is_array() ||
                  std::set<Json>(value.begin(), value.end()).size() ==
                      value.size();
         });
}

}  // namespace amoeba
