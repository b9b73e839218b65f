#include "coordinator/constraint/schema_document.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace amoeba {
namespace {

bool IsSchema(const OrderedJson& value) {
  return value.is_object() || value.is_boolean();
}
bool IsText(const OrderedJson& value) { return value.is_string(); }
bool ListOf(const OrderedJson& value, bool (*fits)(const OrderedJson&)) {
  return value.is_array() && std::ranges::all_of(value, fits);
}

struct Rule {
  std::string_view keywords;
  std::string_view kind;
  bool (*fits)(const OrderedJson&);
};

constexpr Rule kRules[] = {
    {"$ref pattern", "a string", IsText},
    {"type", "a type or a list of types",
     [](const OrderedJson& v) { return v.is_string() || ListOf(v, IsText); }},
    {"enum", "a list", [](const OrderedJson& v) { return v.is_array(); }},
    {"required", "a list of names",
     [](const OrderedJson& v) { return ListOf(v, IsText); }},
    {"allOf anyOf oneOf prefixItems", "a list of schemas",
     [](const OrderedJson& v) { return ListOf(v, IsSchema); }},
    {"items", "a schema",
     [](const OrderedJson& v) { return IsSchema(v) || ListOf(v, IsSchema); }},
    {"not if then else contains propertyNames additionalProperties "
     "additionalItems unevaluatedProperties unevaluatedItems",
     "a schema", IsSchema},
    {"properties patternProperties dependentSchemas", "an object of schemas",
     [](const OrderedJson& v) {
       return v.is_object() && std::ranges::all_of(v, IsSchema);
     }},
    {"dependencies dependentRequired", "an object of names or schemas",
     [](const OrderedJson& v) {
       return v.is_object() &&
              std::ranges::all_of(v, [](const OrderedJson& each) {
                return IsSchema(each) || ListOf(each, IsText);
              });
     }},
    {"minimum maximum", "a number",
     [](const OrderedJson& v) { return v.is_number(); }},
    {"exclusiveMinimum exclusiveMaximum", "a number",
     [](const OrderedJson& v) { return v.is_number() || v.is_boolean(); }},
    {"multipleOf", "above 0",
     [](const OrderedJson& v) { return v.is_number() && v > 0; }},
    {"minLength maxLength minItems maxItems minProperties maxProperties "
     "minContains maxContains",
     "a count", [](const OrderedJson& v) { return v.is_number() && v >= 0; }},
};

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (std::string byte; !text.empty();) {
    const bool is_escape = text.size() >= 3 && text[0] == '%' &&
                           absl::HexStringToBytes(text.substr(1, 2), &byte);
    decoded += is_escape ? byte[0] : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

}  // namespace

const OrderedJson* Keyword(const OrderedJson& schema, std::string_view name) {
  const auto found = schema.find(name);
  return found == schema.end() ? nullptr : &*found;
}

SchemaDocument::SchemaDocument(const OrderedJson& root) : root_(root) {
  const OrderedJson* draft = Keyword(root, "$schema");
  is_draft_4_ =
      draft != nullptr && absl::StrContains(draft->dump(), "draft-04");
  Index(root, {.resource = &root});
}

void SchemaDocument::Index(const OrderedJson& value, Place place) {
  if (const OrderedJson* id = Keyword(value, is_draft_4_ ? "id" : "$id");
      id != nullptr && id->is_string()) {
    const std::string_view name =
        absl::StripSuffix(id->get_ref<const std::string&>(), "#");
    if (!name.empty()) named_.emplace(name, &value);
    if (absl::StrContains(name, ':') && !absl::StrContains(name, '#'))
      place.resource = &value;
  }
  if (const OrderedJson* anchor = Keyword(value, "$anchor");
      anchor != nullptr && anchor->is_string()) {
    named_.emplace("#" + anchor->get<std::string>(), &value);
  }
  places_[&value] = place;
  for (const auto& item : value.items()) {
    if (item.value().is_structured())
      Index(item.value(), {&value, item.key(), place.resource});
  }
}

std::string SchemaDocument::PathOf(const OrderedJson& value) const {
  const auto place = places_.find(&value);
  if (place == places_.end() || place->second.parent == nullptr) return "#";
  return absl::StrCat(PathOf(*place->second.parent), "/", place->second.step);
}

absl::StatusOr<const OrderedJson*> SchemaDocument::Resolve(
    const OrderedJson& schema) const {
  const auto& reference = schema.at("$ref").get_ref<const std::string&>();
  if (const auto named = named_.find(reference); named != named_.end())
    return named->second;
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(reference, absl::MaxSplits('#', 1));
  const auto resource = named_.find(parts.first);
  if (parts.first.empty() || resource != named_.end()) {
    try {
      const OrderedJson& base = parts.first.empty()
                                    ? *places_.at(&schema).resource
                                    : *resource->second;
      const OrderedJson& target =
          base.at(OrderedJson::json_pointer(PercentDecoded(parts.second)));
      if (IsSchema(target)) return &target;
    } catch (const OrderedJson::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  return Unenforceable(
      schema, "$ref",
      absl::StrCat(reference, " names no schema within this one"));
}

absl::Status SchemaDocument::Check(const OrderedJson& schema) const {
  if (!IsSchema(schema))
    return absl::InvalidArgumentError(
        "must be a JSON Schema, which is an object");
  for (const auto& [keywords, kind, fits] : kRules) {
    for (const std::string_view keyword : absl::StrSplit(keywords, ' ')) {
      const OrderedJson* value = Keyword(schema, keyword);
      if (value != nullptr && !fits(*value))
        return Unenforceable(schema, keyword,
                             absl::StrCat("it must be ", kind));
    }
  }
  for (const std::string_view keyword :
       {"$dynamicRef", "$recursiveRef", "extends", "divisibleBy", "disallow"}) {
    const OrderedJson* draft = Keyword(root_, "$schema");
    const bool counts =
        keyword.starts_with('$') ||
        (draft != nullptr && absl::StrContains(draft->dump(), "draft-03"));
    if (counts && schema.contains(keyword))
      return Unenforceable(schema, keyword, "it is not supported");
  }
  return absl::OkStatus();
}

absl::Status SchemaDocument::Unenforceable(const OrderedJson& schema,
                                           std::string_view keyword,
                                           std::string_view why) const {
  return absl::InvalidArgumentError(
      absl::StrCat("has the keyword \"", keyword, "\" at ", PathOf(schema),
                   ", which cannot be enforced: ", why, "."));
}

}  // namespace amoeba
