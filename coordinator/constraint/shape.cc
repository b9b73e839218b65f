#include "coordinator/constraint/shape.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "coordinator/constraint/schema_document.h"

namespace amoeba {
namespace {

// Drafts before 2020 call it items.
const OrderedJson* TupleOf(const OrderedJson& schema) {
  const OrderedJson* items = Keyword(schema, "items");
  return items != nullptr && items->is_array() ? items
                                               : Keyword(schema, "prefixItems");
}

}  // namespace

void Shape::Range::Raise(double bound, bool exclusive) {
  if (bound >= least)
    least_excluded = exclusive || (bound == least && least_excluded);
  least = std::max(least, bound);
}

void Shape::Range::Lower(double bound, bool exclusive) {
  if (bound <= most)
    most_excluded = exclusive || (bound == most && most_excluded);
  most = std::min(most, bound);
}

bool Shape::Range::Has(double value) const {
  return (least_excluded ? value > least : value >= least) &&
         (most_excluded ? value < most : value <= most);
}

int64_t Shape::Range::least_size() const {
  return static_cast<int64_t>(std::clamp<double>(
      least_excluded ? std::floor(least) + 1 : std::ceil(least), 0,
      Pattern::kEndless));
}

int64_t Shape::Range::most_size() const {
  return static_cast<int64_t>(
      std::clamp<double>(most_excluded ? std::ceil(most) - 1 : std::floor(most),
                         -1, Pattern::kEndless));
}

const OrderedJson* OtherMembers(const OrderedJson& schema) {
  const OrderedJson* others = Keyword(schema, "additionalProperties");
  return others != nullptr ? others : Keyword(schema, "unevaluatedProperties");
}

Demands Shape::OfMember(const std::string& name) const {
  Demands demands;
  for (const OrderedJson* schema : schemas) {
    bool is_known = false;
    if (const OrderedJson* named = Keyword(*schema, "properties");
        named != nullptr && named->contains(name)) {
      demands.push_back({&named->at(name)});
      is_known = true;
    }
    if (const OrderedJson* patterns = Keyword(*schema, "patternProperties")) {
      for (const auto& item : patterns->items()) {
        const std::optional<bool> matches = Matches(item.key(), name);
        if (matches != false) demands.push_back({&item.value()});
        is_known |= matches == true;
      }
    }
    if (const OrderedJson* others = OtherMembers(*schema);
        others != nullptr && !is_known)
      demands.push_back({others});
  }
  if (const auto own = members.find(name); own != members.end())
    demands.insert(demands.end(), own->second.begin(), own->second.end());
  return demands;
}

Demands Shape::OfItem(size_t index) const {
  Demands demands = index == 0 ? first_item : Demands();
  for (const OrderedJson* schema : schemas) {
    const OrderedJson* tuple = TupleOf(*schema);
    const OrderedJson* rest = Keyword(*schema, "items");
    if (rest != nullptr && rest == tuple)
      rest = Keyword(*schema, "additionalItems");
    if (rest == nullptr) rest = Keyword(*schema, "unevaluatedItems");
    if (tuple != nullptr && index < tuple->size()) {
      demands.push_back({&(*tuple)[index]});
    } else if (rest != nullptr) {
      demands.push_back({rest});
    }
  }
  return demands;
}

size_t Shape::tuple_size() const {
  size_t size = first_item.empty() ? 0 : 1;
  for (const OrderedJson* schema : schemas) {
    if (const OrderedJson* tuple = TupleOf(*schema))
      size = std::max(size, tuple->size());
  }
  return size;
}

std::vector<std::string> Shape::Names() const {
  std::vector<std::string> names;
  std::set<std::string> seen;
  const auto add = [&](const std::string& name) {
    if (seen.insert(name).second) names.push_back(name);
  };
  for (const OrderedJson* schema : schemas) {
    if (const OrderedJson* named = Keyword(*schema, "properties")) {
      for (const auto& item : named->items()) add(item.key());
    }
  }
  std::ranges::for_each(required, add);
  return names;
}

bool IsOfType(const OrderedJson& value, Shape::Type type) {
  switch (type) {
    case Shape::Type::kObject:
      return value.is_object();
    case Shape::Type::kArray:
      return value.is_array();
    case Shape::Type::kString:
      return value.is_string();
    case Shape::Type::kInteger:
      return value.is_number() &&
             value.get<double>() == std::floor(value.get<double>());
    case Shape::Type::kNumber:
      return value.is_number();
    case Shape::Type::kBoolean:
      return value.is_boolean();
    case Shape::Type::kNull:
      break;
  }
  return value.is_null();
}

bool AreEqual(const OrderedJson& a, const OrderedJson& b) {
  return a.is_structured() ? Json(a) == Json(b) : a == b;
}

std::optional<bool> Matches(const std::string& pattern,
                            const std::string& text) {
  const RE2 regex(pattern, RE2::Quiet);
  if (!regex.ok()) return std::nullopt;
  return RE2::PartialMatch(text, regex);
}

}  // namespace amoeba
