#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_OBJECTS_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_OBJECTS_H_

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/text/jinja/runtime/arguments.h"
#include "coordinator/text/jinja/runtime/value.h"

namespace amoeba::jinja {

using Callback = std::function<Value(const Arguments&)>;

// A callable value. `held` is the deepest value that `callback` captures.
Value MakeFunction(Callback callback, const Value& held = Value());

// What `namespace()` returns: the only thing that a template can assign into.
class Namespace : public Object {
 public:
  std::string_view TypeName() const override { return "Namespace"; }
  std::optional<Value> Attribute(std::string_view name) override;

  Dict& attributes() { return attributes_; }

 private:
  Dict attributes_;
};

// What filters such as `map` and `select` return. Like Python's generators it
// is always true, has no length, and gives each item once.
class Generator : public Object {
 public:
  // Runs `produce` at once, but keeps its failure for whoever reads that far.
  static Value Make(const std::function<void(Values&)>& produce);

  Generator(const Value& items, std::exception_ptr failure)
      : Object(items), items_(items), failure_(std::move(failure)) {}

  std::string_view TypeName() const override { return "generator"; }
  std::optional<Value> Next();

 private:
  Value items_;
  std::exception_ptr failure_;
  size_t next_ = 0;
};

// The `loop` variable of a `for` block. As in Jinja, an item is filtered only
// when the loop or an attribute needs it, so the filter sees what the body did.
class Loop : public Object, public std::enable_shared_from_this<Loop> {
 public:
  using Filter = std::function<bool(const Value&)>;

  // `filter` and `recurse` are empty if the block has no `if` or `recursive`.
  Loop(const Value& items, int level, Filter filter, Callback recurse)
      : Object(items),
        items_(items),
        level_(level),
        filter_(std::move(filter)),
        recurse_(std::move(recurse)) {}

  std::string_view TypeName() const override { return "LoopContext"; }
  std::optional<Value> Attribute(std::string_view name) override;
  bool IsCallable() const override { return true; }
  Value Call(const Arguments& arguments) override;

  // Moves to the next item, if there is one.
  std::optional<Value> Advance() { return At(++index_); }

 private:
  // Both count only the items that pass the filter.
  std::optional<Value> At(int64_t index);
  int64_t Count();
  Value Changed(const Arguments& arguments);

  Value items_;
  int level_;
  Filter filter_;
  Callback recurse_;
  size_t examined_ = 0;
  Values passed_;
  int64_t index_ = -1;
  // Text, since a value could hold this loop and so never be freed.
  std::optional<std::string> last_changed_;
};

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_OBJECTS_H_
