#include "coordinator/text/json_view.h"

#include <algorithm>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "coordinator/text/tokenizer_file.h"

namespace amoeba {
namespace {

// Builds the tree of a document, less the elements of `streams`.
class TreeBuilder final : public Json::json_sax_t {
 public:
  TreeBuilder(std::span<const JsonStream> streams, absl::Status& status)
      : streams_(streams), status_(status) {}

  const Json& root() const { return root_; }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string&) override {
    return Add(value);
  }
  bool string(std::string& value) override { return Add(value); }
  bool binary(Json::binary_t&) override { return false; }
  bool key(std::string& key) override {
    open_.back().key = key;
    return true;
  }
  bool start_object(size_t) override { return Open(Json::object()); }
  bool start_array(size_t) override { return Open(Json::array()); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }
  bool parse_error(size_t, const std::string&,
                   const Json::exception&) override {
    return false;
  }

 private:
  struct Container {
    Json value;
    const JsonStream* stream = nullptr;
    std::string key;  // Of the member being read.
  };

  bool Open(Json value) {
    const auto stream = std::ranges::find_if(streams_, [&](const auto& each) {
      return std::ranges::equal(each.keys, open_, {}, {}, &Container::key);
    });
    open_.push_back(
        {std::move(value), stream == streams_.end() ? nullptr : &*stream});
    return open_.size() <= kMaxJsonDepth;
  }

  bool Close() {
    Json value = std::move(open_.back().value);
    open_.pop_back();
    return Add(std::move(value));
  }

  bool Add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
      return true;
    }
    auto& [parent, stream, key] = open_.back();
    if (stream != nullptr) {
      const bool named = parent.is_object() || stream->keys.empty();
      stream->visit(
          JsonView(&value, named ? key : stream->keys.back(), status_));
    } else if (parent.is_object()) {
      parent[key] = std::move(value);
    } else {
      parent.push_back(std::move(value));
    }
    return status_.ok();
  }

  std::span<const JsonStream> streams_;
  absl::Status& status_;
  std::vector<Container> open_;
  Json root_;
};

}  // namespace

bool JsonView::IsNull() const { return value_ == nullptr || value_->is_null(); }
bool JsonView::IsString() const { return !IsNull() && value_->is_string(); }
bool JsonView::IsList() const { return !IsNull() && value_->is_array(); }
bool JsonView::IsObject() const { return !IsNull() && value_->is_object(); }

std::string_view JsonView::String(
    std::optional<std::string_view> fallback) const {
  if (fallback && IsNull()) return *fallback;
  if (!Expect(IsString(), "a string")) return {};
  return value_->get_ref<const std::string&>();
}

bool JsonView::Bool(bool fallback) const {
  if (IsNull() || !Expect(value_->is_boolean(), "true or false")) {
    return fallback;
  }
  return value_->get<bool>();
}

double JsonView::Number() const {
  return Expect(!IsNull() && value_->is_number(), "a number")
             ? value_->get<double>()
             : 0;
}

int32_t JsonView::Natural() const {
  return Expect(!IsNull() && value_->is_number_unsigned() &&
                    value_->get<uint64_t>() <= INT32_MAX,
                "a whole number from 0 to 2147483647")
             ? value_->get<int32_t>()
             : 0;
}

JsonView JsonView::operator[](std::string_view key) const {
  if (!IsNull() && Expect(IsObject(), "an object")) {
    const auto found = value_->find(key);
    if (found != value_->end()) return {&*found, key, *status_};
  }
  return {nullptr, key, *status_};
}

std::vector<JsonView> JsonView::Members() const {
  std::vector<JsonView> members;
  if (IsNull() || !Expect(IsObject(), "an object")) return members;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(&value, key, *status_);
  }
  return members;
}

std::vector<JsonView> JsonView::Items() const {
  std::vector<JsonView> items;
  if (IsNull() || !Expect(IsList(), "a list")) return items;
  for (const Json& item : *value_) items.emplace_back(&item, name_, *status_);
  return items;
}

std::pair<JsonView, JsonView> JsonView::Pair() const {
  const bool is_pair = Expect(IsList() && value_->size() == 2, "a list of two");
  return {{is_pair ? &value_->front() : nullptr, name_, *status_},
          {is_pair ? &value_->back() : nullptr, name_, *status_}};
}

void JsonView::Fail(std::string_view message) const {
  if (ok()) Check(absl::InvalidArgumentError(message));
}

bool JsonView::Expect(bool matches, std::string_view kind) const {
  if (!matches) {
    Fail(absl::StrCat("expected ", kind,
                      name_.empty() ? "" : absl::StrCat(" in \"", name_, "\""),
                      ", but found ",
                      IsNull()              ? "nothing"
                      : value_->is_number() ? value_->dump()
                      : IsString()          ? "a string"
                      : IsList()            ? "a list"
                      : IsObject()          ? "an object"
                                            : "a boolean"));
  }
  return matches;
}

absl::Status VisitJsonFile(const std::filesystem::path& path,
                           absl::FunctionRef<void(JsonView)> visit,
                           std::span<const JsonStream> streams) {
  absl::Status status;
  TreeBuilder builder(streams, status);
  {
    ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTokenizerFile(path));
    if (!Json::sax_parse(text, &builder) && status.ok()) {
      // The syntax or the depth is at fault, and ParseJson says how.
      if (!streams.empty()) return ParseJson(text, path.string()).status();
      // Or else it has one of Python's words for floats, such as Infinity.
      ABSL_ASSIGN_OR_RETURN(const Json root, ReadJsonFile(path));
      visit(JsonView(&root, "", status));
      return InFile(path, status);
    }
  }
  if (status.ok()) visit(JsonView(&builder.root(), "", status));
  return InFile(path, status);
}

}  // namespace amoeba
