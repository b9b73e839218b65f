#include "coordinator/api/request_body.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "coordinator/prompt/request_error.h"
#include "coordinator/prompt/request_json.h"

namespace amoeba {
namespace {

constexpr size_t kMaxQuotedBytes = 100;

// Some languages write every number with a fraction, as in 16.0.
bool IsInteger(const OrderedJson& value, int least, int most) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::floor(number) && number >= least && number <= most;
}

}  // namespace

Field::Field(RequestBody& body, const OrderedJson* value, std::string path)
    : body_(&body),
      value_(value != nullptr && value->is_null() ? nullptr : value),
      path_(std::move(path)) {}

bool Field::is_text() const { return value_ && value_->is_string(); }

bool Field::is_list_of_numbers() const {
  return value_ && value_->is_array() && !value_->empty() &&
         value_->front().is_number();
}

bool Field::Expect(bool fits, std::string_view kind) const {
  if (value_ && !fits) {
    Refuse(absl::StrCat("must be ", kind, ", but is ",
                        value_->is_number()
                            ? value_->dump()
                            : absl::StrCat("a JSON ", value_->type_name())));
  }
  return fits;
}

Field Field::Member(std::string_view name, const OrderedJson* value) const {
  return {*body_, value,
          absl::StrCat(path_, path_.empty() ? "" : ".",
                       name.substr(0, kMaxQuotedBytes))};
}

Field Field::operator[](std::string_view name) const {
  if (Expect(value_ && value_->is_object(), "an object")) {
    if (const auto it = value_->find(name); it != value_->end()) {
      body_->read_.insert(&*it);
      return Member(name, &*it);
    }
  }
  return Member(name, nullptr);
}

std::vector<std::pair<std::string, Field>> Field::Members() const {
  std::vector<std::pair<std::string, Field>> members;
  if (!Expect(value_ && value_->is_object(), "an object")) return members;
  for (auto it = value_->begin(); it != value_->end(); ++it) {
    members.emplace_back(it.key(), Member(it.key(), &*it));
  }
  return members;
}

std::vector<Field> Field::Items(int most) const {
  std::vector<Field> items;
  if (!Expect(value_ && value_->is_array(), "a list")) return items;
  if (std::ssize(*value_) > most) {
    Refuse(absl::StrCat("has ", value_->size(), " items, but the limit is ",
                        most));
    return items;
  }
  for (const OrderedJson& item : *value_) {
    items.push_back(
        Field(*body_, &item, absl::StrCat(path_, "[", items.size(), "]"))
            .Required());
  }
  return items;
}

std::optional<bool> Field::Flag() const {
  if (!Expect(value_ && value_->is_boolean(), "true or false")) return {};
  return value_->get<bool>();
}

std::optional<std::string> Field::Text() const {
  if (!Expect(is_text(), "a string")) return {};
  return value_->get<std::string>();
}

std::optional<int> Field::Integer(int least, int most) const {
  if (!Expect(value_ && IsInteger(*value_, least, most),
              absl::StrCat("an integer from ", least, " to ", most))) {
    return {};
  }
  return value_->get<int>();
}

std::optional<uint64_t> Field::Bits() const {
  if (!Expect(value_ && value_->is_number_integer(), "an integer of 64 bits")) {
    return {};
  }
  return value_->get<uint64_t>();
}

std::optional<float> Field::Number() const {
  if (!Expect(value_ && value_->is_number(), "a number")) return {};
  return value_->get<float>();
}

std::vector<int32_t> Field::TokenIds() const {
  const auto is_id = [](const OrderedJson& item) {
    return IsInteger(item, std::numeric_limits<int32_t>::min(),
                     std::numeric_limits<int32_t>::max());
  };
  if (!value_) return {};
  if (value_->is_array() && std::ranges::all_of(*value_, is_id)) {
    return value_->get<std::vector<int32_t>>();
  }
  Refuse("must be a list of token ids");
  return {};
}

void Field::Refuse(std::string_view why) const {
  if (body_->fault_.ok()) body_->fault_ = InvalidField(path_, why);
}

Field Field::Required() const {
  if (!value_) Refuse("is required");
  return *this;
}

bool Field::HasUnread(std::string_view name) const {
  if (!value_) return false;
  const auto it = value_->find(name);
  return it != value_->end() && !it->is_null() && !body_->read_.contains(&*it);
}

void Field::RefuseUnread() const {
  for (const auto& [name, member] : Members()) {
    if (member && !body_->read_.contains(member.value_)) {
      return member.Refuse("is not supported. Leave it out.");
    }
  }
}

absl::StatusOr<std::unique_ptr<RequestBody>> RequestBody::Parse(
    std::string_view text) {
  ABSL_ASSIGN_OR_RETURN(OrderedJson json, ParseRequestJson(text, "The body"));
  if (!json.is_object()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The body must be a JSON object, not a JSON ", json.type_name()));
  }
  return std::make_unique<RequestBody>(std::move(json));
}

RequestBody::RequestBody(OrderedJson json)
    : json_(std::make_unique<const OrderedJson>(std::move(json))) {}

RequestBody::~RequestBody() = default;

}  // namespace amoeba
