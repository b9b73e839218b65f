#include "coordinator/text/reply/tool_schema.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "coordinator/text/reply/readings.h"

namespace amoeba {
namespace {

// References can form cycles, and alternatives can multiply. Past these limits
// for one argument, the rest of a schema says nothing.
constexpr int kMaxDepth = 64;
constexpr int kMaxSteps = 100000;

// Null if `object` is no object or lacks `key`.
const Json* Member(const Json* object, std::string_view key) {
  if (object == nullptr || !object->is_object()) return nullptr;
  const auto found = object->find(key);
  return found == object->end() ? nullptr : &*found;
}

std::span<const Json> List(const Json& schema, std::string_view key) {
  const Json* list = Member(&schema, key);
  if (list == nullptr || !list->is_array()) return {};
  return list->get_ref<const Json::array_t&>();
}

std::string_view Text(const Json* value) {
  if (value == nullptr || !value->is_string()) return {};
  return value->get_ref<const std::string&>();
}

bool Matches(std::string_view pattern, std::string_view text) {
  const std::string bounded = absl::StrCat("(*LIMIT_MATCH=10000)", pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(bounded.data()),
                    bounded.size(), PCRE2_UTF, &error, &offset, nullptr);
  if (code == nullptr) return false;
  pcre2_match_data* data = pcre2_match_data_create(1, nullptr);
  const int result =
      pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                  0, 0, data, nullptr);
  pcre2_match_data_free(data);
  pcre2_code_free(code);
  return result >= 0;
}

bool HasType(const Json& value, const Json& name) {
  if (Text(&name) == "integer" && value.is_number()) {
    return std::floor(value.get<double>()) == value.get<double>();
  }
  return Text(&name) == value.type_name();
}

bool IsInRange(const Json& schema, const Json& number) {
  const auto bound = [&](std::string_view key) {
    const Json* limit = Member(&schema, key);
    return limit != nullptr && limit->is_number() ? limit->get<double>() : NAN;
  };
  const auto value = number.get<double>();
  return !(value < bound("minimum") || value > bound("maximum") ||
           value <= bound("exclusiveMinimum") ||
           value >= bound("exclusiveMaximum"));
}

std::string DecodePercents(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    std::string byte;
    const bool escaped =
        text[i] == '%' && absl::HexStringToBytes(text.substr(i + 1, 2), &byte);
    decoded += escaped ? std::string_view(byte) : text.substr(i, 1);
    if (escaped) i += 2;
  }
  return decoded;
}

struct Argument {
  std::string_view key;
  std::vector<Reading> readings;
};

// Checks as much of JSON Schema as tells an argument's readings apart.
class Checker {
 public:
  // With `only_types`, a wrong value of the right type fits.
  Checker(const Json& root, std::span<const Argument> arguments,
          bool only_types)
      : root_(root), arguments_(arguments), only_types_(only_types) {}

  // Whether an object of `schema` may have this member. Nothing if the schema
  // does not speak of it. With `below`, the value lies within the member.
  std::optional<bool> MemberFits(const Json& schema, std::string_view key,
                                 const Json& value, int depth = 0,
                                 ToolSchema::Path below = {}) {
    if (!schema.is_object() || !Spend(depth)) return std::nullopt;
    std::optional<bool> verdict;
    const auto add = [&](std::optional<bool> fits) {
      if (fits) verdict = *fits && verdict.value_or(true);
    };
    const auto add_rule = [&](const Json* rule) {
      // A member that is forbidden has no type to go by.
      if (rule == nullptr || *rule == false) return;
      add(below.empty() ? Fits(*rule, value, depth + 1)
                        : MemberFits(*rule, below.front(), value, depth + 1,
                                     below.subspan(1)));
    };
    if (key.empty()) add_rule(Member(&schema, "items"));
    add_rule(Member(Member(&schema, "properties"), key));
    if (const Json* patterns = Member(&schema, "patternProperties")) {
      for (const auto& [pattern, rule] : patterns->items()) {
        if (Spend(depth) && Matches(pattern, key)) add_rule(&rule);
      }
    }
    if (!verdict) add_rule(Member(&schema, "additionalProperties"));
    for (const Json* part : PartsInForce(schema, depth)) {
      add(MemberFits(*part, key, value, depth + 1, below));
    }
    for (const char* keyword : {"anyOf", "oneOf"}) {
      std::optional<bool> any;
      for (const Json* branch : LiveBranches(List(schema, keyword), depth)) {
        if (const auto fits =
                MemberFits(*branch, key, value, depth + 1, below)) {
          any = *fits || any.value_or(false);
        }
      }
      add(any);
    }
    if (!verdict) add_rule(Member(&schema, "unevaluatedProperties"));
    return verdict;
  }

 private:
  bool Spend(int depth) { return depth < kMaxDepth && ++steps_ < kMaxSteps; }

  bool Fits(const Json& schema, const Json& value, int depth) {
    if (schema.is_boolean()) return schema.get<bool>();
    if (!schema.is_object() || !Spend(depth)) return true;
    const Json* nullable = Member(&schema, "nullable");  // OpenAPI's.
    if (value.is_null() && nullable != nullptr && *nullable == true)
      return true;
    if (!FitsType(schema, value) ||
        (!only_types_ && !FitsContents(schema, value, depth))) {
      return false;
    }
    const auto fits = [&](const Json& part) {
      return Fits(part, value, depth + 1);
    };
    for (const char* keyword : {"anyOf", "oneOf"}) {
      const std::span<const Json> branches = List(schema, keyword);
      if (!branches.empty() && std::ranges::none_of(branches, fits)) {
        return false;
      }
    }
    if (const Json* condition = Member(&schema, "if")) {
      const Json* branch = Member(&schema, fits(*condition) ? "then" : "else");
      if (branch != nullptr && !fits(*branch)) return false;
    }
    // With other keywords, what fits here need not be valid.
    const Json* banned = Member(&schema, "not");
    if (Member(banned, "type") != nullptr && banned->size() == 1 &&
        fits(*banned)) {
      return false;
    }
    const Json* target = Target(schema);
    return (target == nullptr || fits(*target)) &&
           std::ranges::all_of(List(schema, "allOf"), fits);
  }

  bool FitsType(const Json& schema, const Json& value) const {
    const auto is_alike = [&](const Json& other) {
      return only_types_
                 ? std::string_view(other.type_name()) == value.type_name()
                 : other == value;
    };
    const Json* constant = Member(&schema, "const");
    if (constant != nullptr && !is_alike(*constant)) return false;
    const std::span<const Json> choices = List(schema, "enum");
    if (!choices.empty() && std::ranges::none_of(choices, is_alike)) {
      return false;
    }
    // Iterating over a string gives that string.
    if (const Json* types = Member(&schema, "type")) {
      return std::any_of(types->begin(), types->end(), [&](const Json& name) {
        return HasType(value, name);
      });
    }
    // These would allow any other type, but show which one is meant.
    return value.is_string() || value.is_null() ||
           !(schema.contains("pattern") || schema.contains("minLength") ||
             schema.contains("maxLength"));
  }

  bool FitsContents(const Json& schema, const Json& value, int depth) {
    if (value.is_number()) return IsInRange(schema, value);
    if (const Json* items = Member(&schema, "items");
        items != nullptr && value.is_array()) {
      const size_t first = List(schema, "prefixItems").size();
      for (size_t i = first; i < value.size(); ++i) {
        if (!Fits(*items, value[i], depth + 1)) return false;
      }
    }
    return !value.is_object() ||
           std::ranges::all_of(List(schema, "required"), [&](const Json& key) {
             return Member(&value, Text(&key)) != nullptr;
           });
  }

  bool IsGiven(std::string_view key) const {
    return std::ranges::count(arguments_, key, &Argument::key) > 0;
  }

  // Whether the call's arguments, however they are read, may be of `schema`.
  bool IsLive(const Json& schema, int depth) {
    if (!Spend(depth)) return true;
    for (const Json& key : List(schema, "required")) {
      if (!IsGiven(Text(&key))) return false;
    }
    return std::ranges::all_of(arguments_, [&](const Argument& argument) {
      return std::ranges::any_of(argument.readings, [&](const Reading& each) {
        return MemberFits(schema, argument.key, each.value, depth + 1) != false;
      });
    });
  }

  // Other arguments often tell which branch is meant.
  std::vector<const Json*> LiveBranches(std::span<const Json> branches,
                                        int depth) {
    std::vector<const Json*> live;
    for (const Json& branch : branches) {
      if (arguments_.empty() || IsLive(branch, depth)) live.push_back(&branch);
    }
    if (live.empty()) {
      for (const Json& branch : branches) live.push_back(&branch);
    }
    return live;
  }

  // The other schemas that the same object must be of.
  std::vector<const Json*> PartsInForce(const Json& schema, int depth) {
    std::vector<const Json*> parts = {Target(schema)};
    for (const Json& part : List(schema, "allOf")) parts.push_back(&part);
    if (const Json* condition = Member(&schema, "if")) {
      parts.push_back(
          Member(&schema, IsLive(*condition, depth) ? "then" : "else"));
    }
    for (const char* keyword : {"dependentSchemas", "dependencies"}) {
      const Json* dependents = Member(&schema, keyword);
      if (dependents == nullptr) continue;
      for (const Argument& argument : arguments_) {
        parts.push_back(Member(dependents, argument.key));
      }
    }
    std::erase(parts, nullptr);
    return parts;
  }

  // What `schema` refers to. Null if that is nothing within the tool.
  const Json* Target(const Json& schema) {
    std::string_view reference = Text(Member(&schema, "$ref"));
    if (reference.empty()) reference = Text(Member(&schema, "$dynamicRef"));
    if (reference.empty()) return nullptr;
    const std::pair<std::string_view, std::string_view> halves =
        absl::StrSplit(reference, absl::MaxSplits('#', 1));
    const Json* node =
        halves.first.empty() ? &root_ : Find(root_, halves.first);
    const std::string pointer = DecodePercents(halves.second);
    if (node == nullptr || pointer.empty()) return node;
    if (!pointer.starts_with('/')) return Find(*node, pointer);
    for (const std::string_view step :
         absl::StrSplit(std::string_view(pointer).substr(1), '/')) {
      size_t index = 0;
      if (node != nullptr && node->is_array() &&
          absl::SimpleAtoi(step, &index) && index < node->size()) {
        node = &(*node)[index];
      } else {
        node =
            Member(node, absl::StrReplaceAll(step, {{"~1", "/"}, {"~0", "~"}}));
      }
    }
    return node;
  }

  // The schema in `node` that has this anchor or id.
  const Json* Find(const Json& node, std::string_view name) {
    if (!node.is_structured() || !Spend(0)) return nullptr;
    for (const char* keyword : {"$anchor", "$dynamicAnchor", "$id", "id"}) {
      std::string_view id = Text(Member(&node, keyword));
      if (!id.ends_with(name)) continue;
      id.remove_suffix(name.size());
      if (id.empty() || id == "#" || id.ends_with('/') || name[0] == '/') {
        return &node;
      }
    }
    for (const Json& child : node) {
      if (const Json* found = Find(child, name)) return found;
    }
    return nullptr;
  }

  const Json& root_;
  const std::span<const Argument> arguments_;
  const bool only_types_;
  int steps_ = 0;
};

const Reading& Choose(const Json* schema, std::span<const Argument> arguments,
                      const Argument& argument) {
  if (schema == nullptr) return argument.readings.front();
  for (const bool only_types : {false, true}) {
    for (const Reading& reading : argument.readings) {
      if (Checker(*schema, arguments, only_types)
              .MemberFits(*schema, argument.key, reading.value) != false) {
        return reading;
      }
    }
  }
  return argument.readings.front();
}

}  // namespace

ToolSchema::ToolSchema(std::string_view tools_json, std::string_view name) {
  const absl::StatusOr<Json> tools = ParseJson(tools_json, "");
  if (!tools.ok()) return;
  for (const Json& tool : *tools) {
    const Json* function = Member(&tool, "function");
    if (name.empty() || Text(Member(function, "name")) != name) continue;
    const Json* parameters = Member(function, "parameters");
    parameters_ = std::make_unique<Json>(parameters ? *parameters : Json());
    return;
  }
}

ToolSchema::~ToolSchema() = default;

bool ToolSchema::Expects(std::string_view key) const {
  const Json* properties = Member(parameters_.get(), "properties");
  return properties == nullptr || properties->empty() ||
         Checker(*parameters_, {}, /*only_types=*/true)
             .MemberFits(*parameters_, key, Json())
             .has_value();
}

std::string ToolSchema::ToJson(std::span<const RawArgument> arguments) const {
  std::vector<Argument> all;
  for (const RawArgument& raw : arguments) {
    all.push_back({raw.key, ReadingsOf(raw)});
  }
  std::string members;
  for (const Argument& argument : all) {
    absl::StrAppend(&members, members.empty() ? "" : ", ", Quote(argument.key),
                    ": ", Choose(parameters_.get(), all, argument).json);
  }
  return absl::StrCat("{", members, "}");
}

std::string ToolSchema::StartOfValue(const RawArgument& open) const {
  // A shorter one may yet be a word such as false.
  constexpr size_t kLongestWord = 5;
  if (absl::StripAsciiWhitespace(open.text).size() <= kLongestWord) return "";
  for (const std::string_view text :
       {open.text, {"7"}, {"1.5"}, {"[]"}, {"{}"}, {R"("a")"}}) {
    const RawArgument probe = {open.key, text, open.is_string};
    if (!ToJson({&probe, 1}).ends_with(absl::StrCat(": ", Quote(text), "}")))
      return "";
  }
  return std::string(absl::StripSuffix(Quote(open.text), "\""));
}

std::string ToolSchema::StartOfJson(
    std::span<const RawArgument> arguments,
    const std::optional<RawArgument>& open) const {
  std::string json = ToJson(arguments);
  json.pop_back();
  if (open)
    absl::StrAppend(&json, arguments.empty() ? "" : ", ", Quote(open->key),
                    ": ", StartOfValue(*open));
  return json;
}

bool ToolSchema::Allows(Path path, const Json& value, bool only_types) const {
  return parameters_ == nullptr ||
         Checker(*parameters_, {}, only_types)
                 .MemberFits(*parameters_, path.front(), value, 0,
                             path.subspan(1)) != false;
}

bool ToolSchema::AllowsArray(Path path) const {
  return Allows(path, Json::array(), /*only_types=*/true);
}

std::string ToolSchema::LeafToJson(Path path, std::string_view text) const {
  std::vector<Reading> readings = ReadingsOf({.text = text});
  if (text.empty()) {
    readings.push_back({"[]", Json::array()});
    readings.push_back({"{}", Json::object()});
  }
  for (const bool only_types : {false, true}) {
    for (const Reading& reading : readings) {
      if (Allows(path, reading.value, only_types)) return reading.json;
    }
  }
  return readings.front().json;
}

const ToolSchema& Tools::Find(std::string_view name) const {
  if (last_ == nullptr || name != last_name_)
    last_ = std::make_unique<ToolSchema>(json_, name);
  last_name_ = name;
  return *last_;
}

const std::vector<std::string>& Tools::names() const {
  if (names_) return *names_;
  names_.emplace();
  for (const Json& tool : ParseJson(json_, "").value_or(Json())) {
    names_->emplace_back(Text(Member(Member(&tool, "function"), "name")));
  }
  return *names_;
}

}  // namespace amoeba
