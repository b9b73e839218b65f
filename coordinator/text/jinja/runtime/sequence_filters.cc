#include <algorithm>
#include <set>
#include <string>

#include "absl/strings/numbers.h"
#include "coordinator/text/jinja/runtime/access.h"
#include "coordinator/text/jinja/runtime/builtins.h"
#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/limits.h"
#include "coordinator/text/jinja/runtime/objects.h"
#include "coordinator/text/jinja/runtime/operators.h"
#include "coordinator/text/jinja/runtime/printing.h"
#include "coordinator/text/jinja/runtime/string_methods.h"
#include "coordinator/text/jinja/runtime/unicode.h"

namespace amoeba::jinja {
namespace {

// Follows an `attribute` argument such as "function.name", "0" or `None`.
Value Follow(Value item, const Value& path,
             const Value& fallback = Value::None()) {
  if (path.IsNone()) return item;
  const Value parts =
      path.IsString() ? CallStringMethod("split", path, {"."}) : Values{path};
  for (const Value& part : parts.items()) {
    uint32_t index = 0;
    const bool numeric =
        part.IsString() && absl::SimpleAtoi(part.text(), &index);
    item = GetItem(item, numeric ? int64_t{index} : part);
    if (item.IsUndefined() && !fallback.IsNone()) item = fallback;
  }
  return item;
}

Value FoldCase(const Value& key, const Value& case_sensitive) {
  return key.IsString() && !case_sensitive.Truthy() ? Lower(key.text()) : key;
}

Value List(const Value& self) { return Iterate(self); }

Value First(const Value& self) {
  if (self.IsString() && self.Truthy()) return Substring(self.text(), 0, 1);
  if (auto* generator = self.As<Generator>()) {
    if (auto item = generator->Next()) return *item;
  } else if (const Values items = Iterate(self); !items.empty()) {
    return items.front();
  }
  return Value::Undefined("there is no first item: the sequence is empty");
}

Value Last(const Value& self) {
  if (Length(self) == 0) {
    return Value::Undefined("there is no last item: the sequence is empty");
  }
  return self.IsString() ? GetItem(self, -1) : Iterate(self).back();
}

Value Reverse(const Value& self) {
  if (self.IsString()) return GetSlice(self, Value::None(), Value::None(), -1);
  Values items = Iterate(self);
  std::ranges::reverse(items);
  if (self.IsObject()) return items;
  return Generator::Make([&](Values& out) { out = std::move(items); });
}

Value Items(const Value& self) {
  return Generator::Make([&](Values& out) {
    if (!self.IsUndefined()) out = ItemsOf(self);
  });
}

Value Join(const Value& self, const Arguments& arguments) {
  const auto [separator, attribute] =
      arguments.Bind({{"d", ""}, {"attribute", Value::None()}});
  Values parts = Iterate(self);
  for (Value& part : parts) part = ToString(Follow(part, attribute));
  return CallStringMethod("join", ToPlainString(separator), {std::move(parts)});
}

Value Sum(const Value& self, const Arguments& arguments) {
  auto [attribute, total] =
      arguments.Bind({{"attribute", Value::None()}, {"start", 0}});
  if (total.IsString()) Fail("cannot sum strings; use join");
  // Summing lists copies the total each time.
  int64_t work = 0;
  for (const Value& item : Iterate(self)) {
    total = Add(total, Follow(item, attribute));
    CheckWeight(work += total.weight());
  }
  return total;
}

template <bool (*Better)(const Value&, const Value&)>
Value Best(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, attribute] =
      arguments.Bind({{"case_sensitive", false}, {"attribute", Value::None()}});
  const Values items = Iterate(self);
  if (items.empty()) return Value::Undefined("the sequence is empty");
  return *std::ranges::min_element(items, Better, [&](const Value& item) {
    return FoldCase(Follow(item, attribute), case_sensitive);
  });
}

Value Sort(const Value& self, const Arguments& arguments) {
  const auto [reverse, case_sensitive, attribute] =
      arguments.Bind({{"reverse", false},
                      {"case_sensitive", false},
                      {"attribute", Value::None()}});
  const Value paths = attribute.IsString()
                          ? CallStringMethod("split", attribute, {","})
                          : Values{attribute};
  const Values items = Iterate(self);
  Values keys;
  for (const Value& item : items) {
    Values key;
    for (const Value& path : paths.items()) {
      key.push_back(FoldCase(Follow(item, path), case_sensitive));
    }
    keys.emplace_back(std::move(key));
  }
  return SortedBy(items, keys, reverse.Truthy());
}

Value DictSort(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = arguments.Bind(
      {{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (by.text() != "key" && by.text() != "value") {
    Fail("dictsort sorts by 'key' or by 'value'");
  }
  Values keys;
  for (const auto& [key, value] : self.dict().entries()) {
    keys.push_back(FoldCase(by.text() == "key" ? key : value, case_sensitive));
  }
  return SortedBy(ItemsOf(self), keys, reverse.Truthy());
}

Value Unique(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, attribute] =
      arguments.Bind({{"case_sensitive", false}, {"attribute", Value::None()}});
  return Generator::Make([&](Values& out) {
    std::set<std::string> seen;
    for (const Value& item : Iterate(self)) {
      const Value key = FoldCase(Follow(item, attribute), case_sensitive);
      if (seen.insert(HashKey(key)).second) out.push_back(item);
    }
  });
}

Value GroupBy(const Value& self, const Arguments& arguments) {
  const auto [attribute, fallback, case_sensitive] = arguments.Bind(
      {{"attribute"}, {"default", Value::None()}, {"case_sensitive", false}});
  const auto key_of = [&](const Value& item) {
    return FoldCase(Follow(item, attribute, fallback), case_sensitive);
  };
  Values items = Iterate(self);
  Values keys;
  for (const Value& item : items) keys.push_back(key_of(item));
  items = SortedBy(items, keys, /*reverse=*/false);
  Values groups;
  for (auto begin = items.begin(); begin != items.end();) {
    const Value key = key_of(*begin);
    const auto end = std::find_if(begin + 1, items.end(), [&](const Value& v) {
      return !Equal(key_of(v), key);
    });
    groups.push_back(
        Value::Group(Follow(*begin, attribute, fallback), Values(begin, end)));
    begin = end;
  }
  return groups;
}

Value Batch(const Value& self, const Arguments& arguments) {
  const auto [size, fill] =
      arguments.Bind({{"linecount"}, {"fill_with", Value::None()}});
  return Generator::Make([&](Values& out) {
    Values batch;
    for (const Value& item : Iterate(self)) {
      if (Equal(std::ssize(batch), size)) {
        out.emplace_back(std::exchange(batch, {}));
      }
      batch.push_back(item);
    }
    if (batch.empty()) return;
    while (!fill.IsNone() && std::ssize(batch) < size.integer()) {
      Append(batch, fill);
    }
    out.emplace_back(std::move(batch));
  });
}

Value Columns(const Value& self, const Arguments& arguments) {
  const auto [slices, fill] =
      arguments.Bind({{"slices"}, {"fill_with", Value::None()}});
  return Generator::Make([&](Values& out) {
    const Values items = Iterate(self);
    const int64_t shortest = FloorDivide(std::ssize(items), slices).integer();
    const int64_t longer = std::ssize(items) % slices.integer();
    auto begin = items.begin();
    for (int64_t i = 0; i < slices.integer(); ++i) {
      Values column(begin, begin + shortest + (i < longer ? 1 : 0));
      begin += std::ssize(column);
      if (i >= longer && !fill.IsNone()) column.push_back(fill);
      Append(out, std::move(column));
    }
  });
}

// The filter or test that the argument at `index` names, with what follows as
// its own arguments.
auto Delegate(Builtin (*find)(std::string_view), const Arguments& arguments,
              size_t index) {
  const Values& given = arguments.positional;
  if (given.size() <= index) Fail("the name of a filter is missing");
  // Each level of `map('map', 'map', ...)` recurses.
  if (given.size() > kMaxSyntaxDepth) Fail("too many arguments");
  const Value name = given[index];
  const Arguments rest = {
      Values(given.begin() + static_cast<ptrdiff_t>(index) + 1, given.end()),
      arguments.keywords};
  return [find, name, rest](const Value& item) {
    const Builtin function = find(name.text());
    if (function == nullptr) Fail("no filter or test is named ", Repr(name));
    return function(item, rest);
  };
}

Value Map(const Value& self, const Arguments& arguments) {
  return Generator::Make([&](Values& out) {
    if (!self.Truthy()) return;
    if (arguments.positional.empty()) {
      const auto [attribute, fallback] =
          arguments.Bind({{"attribute"}, {"default", Value::None()}});
      for (const Value& item : Iterate(self)) {
        out.push_back(Follow(item, attribute, fallback));
      }
      return;
    }
    const auto filter = Delegate(FindFilter, arguments, 0);
    int64_t weight = 0;
    for (const Value& item : Iterate(self)) {
      out.push_back(filter(item));
      CheckWeight(weight += out.back().weight());
    }
  });
}

template <bool kKeep, bool kByAttribute>
Value Select(const Value& self, const Arguments& arguments) {
  return Generator::Make([&](Values& out) {
    if (!self.Truthy()) return;
    const Values& given = arguments.positional;
    const size_t test_index = kByAttribute ? 1 : 0;
    if (given.size() < test_index) Fail("the name of an attribute is missing");
    std::function<Value(const Value&)> test = std::identity();
    if (given.size() > test_index) {
      test = Delegate(FindTest, arguments, test_index);
    }
    for (const Value& item : Iterate(self)) {
      const Value subject = kByAttribute ? Follow(item, given[0]) : item;
      if (test(subject).Truthy() == kKeep) out.push_back(item);
    }
  });
}

constexpr NamedBuiltin kFilters[] = {
    {"batch", Batch},
    {"count", NoArguments<Length>},
    {"dictsort", DictSort},
    {"first", NoArguments<First>},
    {"groupby", GroupBy},
    {"items", NoArguments<Items>},
    {"join", Join},
    {"last", NoArguments<Last>},
    {"length", NoArguments<Length>},
    {"list", NoArguments<List>},
    {"map", Map},
    {"max", Best<Greater>},
    {"min", Best<Less>},
    {"reject", Select<false, false>},
    {"rejectattr", Select<false, true>},
    {"reverse", NoArguments<Reverse>},
    {"select", Select<true, false>},
    {"selectattr", Select<true, true>},
    {"slice", Columns},
    {"sort", Sort},
    {"sum", Sum},
    {"unique", Unique},
};

}  // namespace

Builtin FindSequenceFilter(std::string_view name) {
  return FindBuiltin(kFilters, name);
}

}  // namespace amoeba::jinja
