#include "coordinator/text/jinja/runtime/objects.h"

#include <utility>

#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/printing.h"

namespace amoeba::jinja {
namespace {

class Function : public Object {
 public:
  Function(Callback callback, const Value& held)
      : Object(held), callback_(std::move(callback)) {}

  std::string_view TypeName() const override { return "function"; }
  bool IsCallable() const override { return true; }
  Value Call(const Arguments& arguments) override {
    return callback_(arguments);
  }

 private:
  Callback callback_;
};

}  // namespace

Value MakeFunction(Callback callback, const Value& held) {
  return {std::make_shared<Function>(std::move(callback), held)};
}

std::optional<Value> Namespace::Attribute(std::string_view name) {
  const Value* value = attributes_.Find(name);
  // The sandbox hides private names.
  if (value == nullptr || name.starts_with('_')) return std::nullopt;
  return *value;
}

Value Generator::Make(const std::function<void(Values&)>& produce) {
  Values items;
  std::exception_ptr failure;
  try {
    produce(items);
  } catch (const Error&) {
    failure = std::current_exception();
  }
  return {std::make_shared<Generator>(std::move(items), failure)};
}

std::optional<Value> Generator::Next() {
  if (next_ < items_.items().size()) return items_.items()[next_++];
  if (failure_) std::rethrow_exception(failure_);
  return std::nullopt;
}

std::optional<Value> Loop::At(int64_t index) {
  while (std::ssize(passed_) <= index && examined_ < items_.items().size()) {
    const Value& item = items_.items()[examined_++];
    if (!filter_ || filter_(item)) passed_.push_back(item);
  }
  if (index < 0 || index >= std::ssize(passed_)) return std::nullopt;
  return passed_[index];
}

int64_t Loop::Count() {
  At(std::ssize(items_.items()));
  return std::ssize(passed_);
}

std::optional<Value> Loop::Attribute(std::string_view name) {
  if (name == "index0") return index_;
  if (name == "index") return index_ + 1;
  if (name == "first") return index_ == 0;
  if (name == "last") return !At(index_ + 1).has_value();
  if (name == "length") return Count();
  if (name == "revindex0") return Count() - index_ - 1;
  if (name == "revindex") return Count() - index_;
  if (name == "depth0") return level_;
  if (name == "depth") return level_ + 1;
  if (name == "previtem") return At(index_ - 1);
  if (name == "nextitem") return At(index_ + 1);
  if (name == "cycle") {
    return MakeFunction(
        [loop = shared_from_this()](const Arguments& arguments) {
          const Values& choices = arguments.positional;
          if (choices.empty()) Fail("no items for cycling given");
          return choices[loop->index_ % choices.size()];
        },
        items_);
  }
  if (name == "changed") {
    return MakeFunction(std::bind_front(&Loop::Changed, shared_from_this()),
                        items_);
  }
  return std::nullopt;
}

Value Loop::Call(const Arguments& arguments) {
  if (!recurse_) Fail("only a loop marked 'recursive' can be called");
  return recurse_(arguments);
}

Value Loop::Changed(const Arguments& arguments) {
  const std::string current = Repr(arguments.positional);
  return std::exchange(last_changed_, current) != current;
}

}  // namespace amoeba::jinja
