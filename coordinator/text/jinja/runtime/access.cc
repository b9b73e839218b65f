#include "coordinator/text/jinja/runtime/access.h"

#include <algorithm>
#include <optional>

#include "coordinator/text/jinja/runtime/arguments.h"
#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/objects.h"
#include "coordinator/text/jinja/runtime/operators.h"
#include "coordinator/text/jinja/runtime/printing.h"
#include "coordinator/text/jinja/runtime/string_methods.h"
#include "coordinator/text/jinja/runtime/unicode.h"

namespace amoeba::jinja {
namespace {

Value DictGet(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] =
      arguments.Bind({{"key"}, {"default", Value::None()}});
  const Value* value = self.dict().Find(key);
  return value != nullptr ? *value : fallback;
}

Value DictKeys(const Value& self) { return {Iterate(self), Kind::kDictKeys}; }

Value DictItems(const Value& self) { return {ItemsOf(self), Kind::kDictItems}; }

Value DictValues(const Value& self) {
  Values values;
  for (const auto& [key, value] : self.dict().entries()) {
    values.push_back(value);
  }
  return {std::move(values), Kind::kDictValues};
}

Value Copy(const Value& self) { return self; }

Value CountOf(const Value& self, const Value& wanted) {
  return std::ranges::count_if(
      self.items(), [&](const Value& item) { return Equal(item, wanted); });
}

Value IndexOf(const Value& self, const Value& wanted) {
  const Values& items = self.items();
  const auto found = std::ranges::find_if(
      items, [&](const Value& item) { return Equal(item, wanted); });
  if (found == items.end()) Fail(Repr(wanted), " is not in the list");
  return found - items.begin();
}

constexpr NamedBuiltin kDictMethods[] = {
    {"copy", NoArguments<Copy>},         {"get", DictGet},
    {"items", NoArguments<DictItems>},   {"keys", NoArguments<DictKeys>},
    {"values", NoArguments<DictValues>},
};

constexpr NamedBuiltin kListMethods[] = {
    {"copy", NoArguments<Copy>},
    {"count", OneArgument<CountOf>},
    {"index", OneArgument<IndexOf>},
};

bool Mutates(const Value& value, std::string_view name) {
  static constexpr std::string_view kOfDict[] = {"clear", "pop", "popitem",
                                                 "setdefault", "update"};
  static constexpr std::string_view kOfList[] = {"append",  "clear", "extend",
                                                 "insert",  "pop",   "remove",
                                                 "reverse", "sort"};
  return (value.IsDict() && std::ranges::count(kOfDict, name) > 0) ||
         (value.kind() == Kind::kList && std::ranges::count(kOfList, name) > 0);
}

std::optional<Value> FindAttribute(const Value& value, std::string_view name) {
  value.CheckDefined();
  if (value.IsObject()) return value.object().Attribute(name);
  if (Mutates(value, name)) {
    return Value::Undefined(absl::StrCat("a template may not change a ",
                                         value.TypeName(), " with '", name,
                                         "'"));
  }
  if (value.IsGroup() && name == "grouper") return value.items()[0];
  if (value.IsGroup() && name == "list") return value.items()[1];
  Builtin method = nullptr;
  if (value.IsString()) method = FindStringMethod(name);
  if (value.IsDict()) method = FindBuiltin(kDictMethods, name);
  if (value.IsListOrTuple()) method = FindBuiltin(kListMethods, name);
  if (method == nullptr) return std::nullopt;
  return MakeFunction(std::bind_front(method, value), value);
}

bool IsIndexable(const Value& value) {
  return value.IsString() || value.IsListOrTuple() ||
         value.kind() == Kind::kRange;
}

std::optional<Value> FindItem(const Value& value, const Value& key) {
  value.CheckDefined();
  if (value.IsDict() && key.kind() != Kind::kList && !key.IsDict()) {
    if (const Value* item = value.dict().Find(key)) return *item;
  }
  if (!IsIndexable(value) || !key.IsInteger()) return std::nullopt;
  const int64_t length = Length(value);
  const int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return std::nullopt;
  if (value.HasItems()) return value.items()[index];
  return value.Part(Substring(value.text(), index, index + 1));
}

Value Missing(const Value& value, const Value& key) {
  return Value::Undefined(
      absl::StrCat("'", value.TypeName(), " object' has no ",
                   key.IsString() ? "attribute " : "element ", Repr(key)));
}

}  // namespace

Value GetAttribute(const Value& value, std::string_view name) {
  if (auto attribute = FindAttribute(value, name)) return *attribute;
  if (auto item = FindItem(value, name)) return *item;
  return Missing(value, name);
}

Value GetItem(const Value& value, const Value& key) {
  if (auto item = FindItem(value, key)) return *item;
  return key.IsString() ? GetAttributeOnly(value, key.text())
                        : Missing(value, key);
}

Value GetAttributeOnly(const Value& value, std::string_view name) {
  if (auto attribute = FindAttribute(value, name)) return *attribute;
  return Missing(value, name);
}

Value GetSlice(const Value& value, const Value& start, const Value& stop,
               const Value& step) {
  value.CheckDefined();
  if (!IsIndexable(value)) Fail("cannot slice '", value.TypeName(), "'");
  const int64_t length = Length(value);
  const int64_t stride =
      step.IsNone() ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  if (stride == 0) Fail("the step of a slice cannot be zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = low + length;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.IsNone()) return fallback;
    const int64_t index = bound.integer();
    return std::clamp(index < 0 ? index + length : index, low, high);
  };
  const int64_t begin = resolve(start, stride > 0 ? low : high);
  const int64_t end = resolve(stop, stride > 0 ? high : low);
  const auto pick = [&]<typename Sequence>(const Sequence& all) {
    Sequence picked;
    for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) {
      picked.push_back(all[i]);
    }
    return picked;
  };
  if (value.HasItems()) return {pick(value.items()), value.kind()};
  if (stride == 1) return value.Part(Substring(value.text(), begin, end));
  std::u32string characters;
  for (std::string_view rest = value.text(); !rest.empty();) {
    characters += PopFront(rest);
  }
  characters.resize(length);
  std::string text;
  for (const char32_t character : pick(characters)) text += Encode(character);
  return {std::move(text), value.kind()};
}

Values ItemsOf(const Value& dict) {
  Values items;
  for (const auto& [key, value] : dict.dict().entries()) {
    items.push_back(Value::Tuple({key, value}));
  }
  return items;
}

}  // namespace amoeba::jinja
