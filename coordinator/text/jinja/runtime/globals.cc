#include "coordinator/text/jinja/runtime/globals.h"

#include <string>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/limits.h"
#include "coordinator/text/jinja/runtime/operators.h"
#include "coordinator/text/jinja/runtime/printing.h"

namespace amoeba::jinja {
namespace {

class Cycler : public Object, public std::enable_shared_from_this<Cycler> {
 public:
  explicit Cycler(const Value& items) : Object(items), items_(items) {}

  std::string_view TypeName() const override { return "Cycler"; }

  std::optional<Value> Attribute(std::string_view name) override {
    if (name == "current") return Current();
    if (name != "next" && name != "reset") return std::nullopt;
    return MakeFunction(
        [self = shared_from_this(), reset = name == "reset"](const Arguments&) {
          Value result = reset ? Value::None() : self->Current();
          self->turns_ = reset ? 0 : self->turns_ + 1;
          return result;
        },
        items_);
  }

 private:
  Value Current() const {
    return items_.items()[turns_ % items_.items().size()];
  }

  Value items_;
  size_t turns_ = 0;
};

Value MakeCycler(const Arguments& arguments) {
  if (arguments.positional.empty()) Fail("a cycler needs at least one item");
  return {std::make_shared<Cycler>(arguments.positional)};
}

Value MakeJoiner(const Arguments& arguments) {
  const auto [separator] = arguments.Bind({{"sep", ", "}});
  return MakeFunction(
      [separator, next = Value("")](const Arguments&) mutable {
        return std::exchange(next, separator);
      },
      separator);
}

Dict MakeDict(const Arguments& arguments) {
  if (arguments.positional.size() > 1) Fail("expected at most 1 argument");
  Dict dict;
  for (const Value& source : arguments.positional) {
    source.CheckDefined();
    if (source.IsDict()) {
      dict = source.dict();
      continue;
    }
    for (const Value& item : Iterate(source)) {
      const Values pair = Unpack(item, 2);
      dict.Set(pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : arguments.keywords.entries()) {
    dict.Set(name, value);
  }
  return dict;
}

Value Range(const Arguments& arguments) {
  auto [start, stop, step] =
      arguments.Bind({{"start"}, {"stop", 0}, {"step", 1}});
  if (arguments.positional.size() == 1) std::swap(start, stop);
  const int64_t end = stop.integer();
  const int64_t stride = step.integer();
  if (stride == 0) Fail("the step of a range cannot be zero");
  Values items;
  for (__int128 i = start.integer(); stride > 0 ? i < end : i > end;
       i += stride) {
    if (items.size() == kMaxRangeLength) {
      Fail("a range grows past the limit of ", kMaxRangeLength, " items");
    }
    items.emplace_back(static_cast<int64_t>(i));
  }
  return {std::move(items), Kind::kRange};
}

Value RaiseException(const Arguments& arguments) {
  Fail(Str(arguments.Bind({{"message"}})[0]));
}

Value StrftimeNow(const Arguments& arguments) {
  const auto [format] = arguments.Bind({{"format"}});
  const absl::Time now = absl::Now();
  // Python adds microseconds, and its `now()` has no time zone to print.
  const std::string microseconds =
      absl::FormatTime("%E6f", now, absl::UTCTimeZone());
  return absl::FormatTime(
      absl::StrReplaceAll(
          format.text(),
          {{"%%", "%%"}, {"%f", microseconds}, {"%z", ""}, {"%Z", ""}}),
      now, absl::LocalTimeZone());
}

}  // namespace

Globals::~Globals() {
  for (const auto& each : namespaces_) each->attributes() = Dict();
}

std::optional<Value> Globals::Find(std::string_view name) {
  if (name == "cycler") return MakeFunction(MakeCycler);
  if (name == "dict") return MakeFunction(MakeDict);
  if (name == "joiner") return MakeFunction(MakeJoiner);
  if (name == "namespace") {
    return MakeFunction(std::bind_front(&Globals::MakeNamespace, this));
  }
  if (name == "raise_exception") return MakeFunction(RaiseException);
  if (name == "range") return MakeFunction(Range);
  if (name == "strftime_now") return MakeFunction(StrftimeNow);
  return std::nullopt;
}

Value Globals::MakeNamespace(const Arguments& arguments) {
  CheckWeight(std::ssize(namespaces_));
  namespaces_.push_back(std::make_shared<Namespace>());
  namespaces_.back()->attributes() = MakeDict(arguments);
  return {namespaces_.back()};
}

}  // namespace amoeba::jinja
