#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_VALUE_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_VALUE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/text/marked_text.h"

namespace amoeba::jinja {

struct Arguments;
class Dict;
class Object;
class Value;

using Values = std::vector<Value>;

// Python's types, as far as a template can tell them apart.
enum class Kind : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kMarkup,  // A string marked safe, which escapes what is added to it.
  kList,
  kTuple,
  kRange,
  kDictKeys,
  kDictValues,
  kDictItems,
  kDict,
  kObject,
};

// A value of the language. Copies are cheap and share their contents, which
// only objects ever change. Nothing past the limits of size can be built.
//
// A string knows which of its bytes the template wrote. An operation that moves
// text passes those marks on; one that builds a plain C++ string drops them.
class Value {
 public:
  // NOLINTBEGIN(google-explicit-constructor): built-ins return plain C++.
  Value() = default;
  Value(bool value) : kind_(Kind::kBool), integer_(value ? 1 : 0) {}
  Value(int value) : kind_(Kind::kInt), integer_(value) {}
  Value(int64_t value) : kind_(Kind::kInt), integer_(value) {}
  Value(double value) : kind_(Kind::kFloat), real_(value) {}
  Value(std::string text, Kind kind = Kind::kString);
  Value(std::string_view text, Kind kind = Kind::kString);
  Value(MarkedText text, Kind kind = Kind::kString);
  Value(const char* text);
  Value(Values items, Kind kind = Kind::kList);
  Value(Dict dict);
  Value(std::shared_ptr<Object> object);
  // NOLINTEND(google-explicit-constructor)

  static Value None() {
    Value none;
    none.kind_ = Kind::kNone;
    return none;
  }
  // `reason` is the message for whoever uses the value.
  static Value Undefined(std::string reason);
  static Value Tuple(Values items) { return {std::move(items), Kind::kTuple}; }
  // What `groupby` yields: a tuple whose parts also have names.
  static Value Group(Value grouper, Values list);

  Kind kind() const { return kind_; }
  bool IsUndefined() const { return kind_ == Kind::kUndefined; }
  bool IsNone() const { return kind_ == Kind::kNone; }
  bool IsInteger() const { return kind_ == Kind::kBool || kind_ == Kind::kInt; }
  bool IsNumber() const { return IsInteger() || kind_ == Kind::kFloat; }
  bool IsMarkup() const { return kind_ == Kind::kMarkup; }
  bool IsString() const { return kind_ == Kind::kString || IsMarkup(); }
  bool IsListOrTuple() const {
    return kind_ == Kind::kList || kind_ == Kind::kTuple;
  }
  bool IsView() const {
    return kind_ >= Kind::kDictKeys && kind_ <= Kind::kDictItems;
  }
  bool HasItems() const {
    return IsListOrTuple() || kind_ == Kind::kRange || IsView();
  }
  bool IsGroup() const { return kind_ == Kind::kTuple && integer_ != 0; }
  bool IsDict() const { return kind_ == Kind::kDict; }
  bool IsObject() const { return kind_ == Kind::kObject; }

  // Each fails on a value of another type.
  int64_t integer() const;
  double real() const;
  const std::string& text() const { return marked().text(); }
  const MarkedText& marked() const;
  const Values& items() const;
  const Dict& dict() const;
  Object& object() const;

  // A string of this one's kind. `part` is a view into `text()`.
  Value Part(std::string_view part) const {
    return {marked().Part(part), kind_};
  }

  // Null unless this is an object of class `T`.
  template <typename T>
  T* As() const {
    return IsObject() ? dynamic_cast<T*>(&object()) : nullptr;
  }

  bool Truthy() const;
  std::string_view TypeName() const;
  void CheckDefined() const;
  // True if both are the same constant or share their contents.
  bool SameAs(const Value& other) const;

  // Levels of containers.
  int depth() const { return depth_; }
  // The steps that it takes to visit everything inside.
  int64_t weight() const { return weight_; }

 private:
  void Expect(bool matches, std::string_view wanted) const;
  void Hold(const Value& part);

  Kind kind_ = Kind::kUndefined;
  int16_t depth_ = 0;
  int32_t weight_ = 1;
  int64_t integer_ = 0;
  double real_ = 0;
  std::shared_ptr<void> contents_;
};

// A string that two values share exactly if they are the same dictionary key.
std::string HashKey(const Value& value);

// Python's dictionary, which keeps the order of insertion.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const Value* Find(const Value& key) const;
  void Set(const Value& key, Value value);
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
  std::map<std::string, size_t> index_;  // By `HashKey`.
};

// A value with behaviour or state: a function, a namespace, a loop...
class Object {
 public:
  // `held` is what the object keeps alive, for the limit on depth.
  explicit Object(const Value& held = Value()) : depth_(held.depth() + 1) {}
  virtual ~Object() = default;

  virtual std::string_view TypeName() const = 0;
  virtual std::optional<Value> Attribute(std::string_view name);
  virtual bool IsCallable() const { return false; }
  virtual Value Call(const Arguments& arguments);

  int depth() const { return depth_; }

 private:
  int depth_;
};

// These fail past the limits, and are called before the memory is taken.
void CheckTextSize(size_t bytes);
void CheckWeight(int64_t weight);
void Append(std::string& out, std::string_view text);
void Append(MarkedText& out, const MarkedText& text);
void Append(Values& out, Value item);
// `text`, `count` times over.
std::string Repeat(std::string_view text, int64_t count);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_VALUE_H_
