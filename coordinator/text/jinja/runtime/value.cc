#include "coordinator/text/jinja/runtime/value.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/limits.h"

namespace amoeba::jinja {
namespace {

void CheckDepth(int depth) {
  if (depth > kMaxValueDepth) {
    Fail("a value nests deeper than the limit of ", kMaxValueDepth, " levels");
  }
}

}  // namespace

Value::Value(MarkedText text, Kind kind) : kind_(kind) {
  CheckTextSize(text.text().size());
  weight_ += static_cast<int32_t>(text.text().size() / kBytesPerStep);
  contents_ = std::make_shared<MarkedText>(std::move(text));
}

Value::Value(std::string text, Kind kind)
    : Value(MarkedText(std::move(text)), kind) {}

Value::Value(std::string_view text, Kind kind)
    : Value(std::string(text), kind) {}

Value::Value(const char* text) : Value(std::string(text)) {}

Value::Value(Values items, Kind kind) : kind_(kind) {
  for (const Value& item : items) Hold(item);
  contents_ = std::make_shared<Values>(std::move(items));
}

Value::Value(Dict dict) : kind_(Kind::kDict) {
  for (const auto& [key, value] : dict.entries()) {
    Hold(key);
    Hold(value);
  }
  contents_ = std::make_shared<Dict>(std::move(dict));
}

Value::Value(std::shared_ptr<Object> object)
    : kind_(Kind::kObject),
      depth_(static_cast<int16_t>(object->depth())),
      contents_(std::move(object)) {
  CheckDepth(depth_);
}

Value Value::Undefined(std::string reason) {
  return {std::move(reason), Kind::kUndefined};
}

Value Value::Group(Value grouper, Values list) {
  Value group = Tuple({std::move(grouper), std::move(list)});
  group.integer_ = 1;
  return group;
}

void Value::Hold(const Value& part) {
  depth_ = std::max(depth_, static_cast<int16_t>(part.depth_ + 1));
  weight_ += part.weight_;
  CheckDepth(depth_);
  CheckWeight(weight_);
}

void Value::CheckDefined() const {
  if (!IsUndefined()) return;
  if (contents_ == nullptr) Fail("a value is undefined");
  Fail(static_cast<const MarkedText*>(contents_.get())->text());
}

void Value::Expect(bool matches, std::string_view wanted) const {
  if (matches) return;
  CheckDefined();
  Fail("expected ", wanted, ", but got '", TypeName(), "'");
}

int64_t Value::integer() const {
  Expect(IsInteger(), "an integer");
  return integer_;
}

double Value::real() const {
  Expect(IsNumber(), "a number");
  return IsInteger() ? static_cast<double>(integer_) : real_;
}

const MarkedText& Value::marked() const {
  Expect(IsString(), "a string");
  return *static_cast<const MarkedText*>(contents_.get());
}

const Values& Value::items() const {
  Expect(HasItems(), "a list");
  return *static_cast<const Values*>(contents_.get());
}

const Dict& Value::dict() const {
  Expect(IsDict(), "a dictionary");
  return *static_cast<const Dict*>(contents_.get());
}

Object& Value::object() const {
  Expect(IsObject(), "a function or macro");
  return *static_cast<Object*>(contents_.get());
}

bool Value::Truthy() const {
  if (IsNumber()) return real() != 0;
  if (IsString()) return !text().empty();
  if (HasItems()) return !items().empty();
  if (IsDict()) return !dict().entries().empty();
  return IsObject();
}

std::string_view Value::TypeName() const {
  // In the order of `Kind`.
  static constexpr std::string_view kNames[] = {
      "Undefined", "NoneType",    "bool",       "int",   "float",
      "str",       "Markup",      "list",       "tuple", "range",
      "dict_keys", "dict_values", "dict_items", "dict"};
  return IsObject() ? object().TypeName() : kNames[static_cast<int>(kind_)];
}

bool Value::SameAs(const Value& other) const {
  return kind_ == other.kind_ && integer_ == other.integer_ &&
         real_ == other.real_ && contents_ == other.contents_;
}

std::string HashKey(const Value& value) {
  if (value.IsString()) return "s" + value.text();
  if (value.IsInteger()) return absl::StrCat("i", value.integer());
  if (value.IsNumber()) {
    const double real = value.real();
    return real == std::trunc(real) && std::abs(real) < 0x1p63
               ? absl::StrCat("i", static_cast<int64_t>(real))
               : absl::StrCat("f", std::bit_cast<uint64_t>(real));
  }
  if (value.IsNone()) return "n";
  if (value.IsUndefined()) return "u";
  if (value.IsObject()) return absl::StrCat("o", absl::Hex(&value.object()));
  if (value.kind() != Kind::kTuple) {
    Fail("unhashable type: '", value.TypeName(), "'");
  }
  std::string key = "t";
  for (const Value& item : value.items()) {
    const std::string part = HashKey(item);
    absl::StrAppend(&key, part.size(), ":", part);
  }
  return key;
}

const Value* Dict::Find(const Value& key) const {
  const auto found = index_.find(HashKey(key));
  return found == index_.end() ? nullptr : &entries_[found->second].second;
}

void Dict::Set(const Value& key, Value value) {
  const auto [slot, added] = index_.emplace(HashKey(key), entries_.size());
  if (added) entries_.emplace_back(key, Value());
  entries_[slot->second].second = std::move(value);
}

std::optional<Value> Object::Attribute(std::string_view /*name*/) {
  return std::nullopt;
}

Value Object::Call(const Arguments& /*arguments*/) {
  Fail("'", TypeName(), "' object is not callable");
}

void CheckTextSize(size_t bytes) {
  if (bytes > kMaxTextBytes) {
    Fail("the text grows past the limit of ", kMaxTextBytes >> 20, " MiB");
  }
}

void CheckWeight(int64_t weight) {
  if (weight > kMaxValueWeight) {
    Fail("a value grows past the limit of ", kMaxValueWeight, " items");
  }
}

void Append(std::string& out, std::string_view text) {
  CheckTextSize(out.size() + text.size());
  out += text;
}

void Append(MarkedText& out, const MarkedText& text) {
  CheckTextSize(out.text().size() + text.text().size());
  out.Append(text);
}

void Append(Values& out, Value item) {
  CheckWeight(std::ssize(out) + 1);
  out.push_back(std::move(item));
}

std::string Repeat(std::string_view text, int64_t count) {
  if (text.empty() || count <= 0) return "";
  CheckTextSize(count);
  const size_t size = text.size() * count;
  CheckTextSize(size);
  std::string out(text);
  out.reserve(size);
  while (out.size() < size) out.append(out, 0, size - out.size());
  return out;
}

}  // namespace amoeba::jinja
