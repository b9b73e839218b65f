#include "coordinator/text/jinja/template.h"

#include <limits>
#include <utility>

#include "absl/status/status.h"
#include "coordinator/text/jinja/error.h"
#include "coordinator/text/jinja/limits.h"
#include "coordinator/text/jinja/parser.h"
#include "coordinator/text/jinja/renderer.h"
#include "coordinator/text/jinja/unicode.h"
#include "coordinator/text/jinja/value.h"

namespace amoeba::jinja {
namespace {

Value FromJson(const OrderedJson& json, int& depth) {
  const DepthGuard guard(depth, kMaxValueDepth, {});
  if (json.is_string()) return json.get_ref<const std::string&>();
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_array()) {
    Values items;
    for (const OrderedJson& item : json) Append(items, FromJson(item, depth));
    return items;
  }
  if (json.is_object()) {
    Dict dict;
    for (auto entry = json.begin(); entry != json.end(); ++entry) {
      dict.Set(entry.key(), FromJson(entry.value(), depth));
    }
    return dict;
  }
  if (json.is_number_float() ||
      (json.is_number_unsigned() &&
       json.get<uint64_t>() > std::numeric_limits<int64_t>::max())) {
    return json.get<double>();
  }
  return json.is_number() ? json.get<int64_t>() : Value::None();
}

absl::Status ToStatus(const Error& error, std::string_view name) {
  std::string place(name);
  if (error.position.has_value()) {
    absl::StrAppend(&place, ":", error.position->line, ":",
                    error.position->column);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      place, ": ", Substring(error.what(), 0, kMaxMessageCharacters)));
}

class ParsedTemplate : public Template {
 public:
  ParsedTemplate(Body body, std::string_view name)
      : body_(std::move(body)), name_(name) {}

  absl::StatusOr<std::string> Render(const OrderedJson& variables,
                                     absl::Duration time_limit) const override {
    try {
      if (!variables.is_object()) Fail("the variables must be a JSON object");
      int depth = 0;
      return RenderBody(body_, FromJson(variables, depth).dict(), time_limit);
    } catch (const Error& error) {
      return ToStatus(error, name_);
    }
  }

 private:
  Body body_;
  std::string name_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Template>> Template::Parse(
    std::string_view source, std::string_view name) {
  try {
    return std::make_unique<ParsedTemplate>(ParseTemplate(source), name);
  } catch (const Error& error) {
    return ToStatus(error, name);
  }
}

}  // namespace amoeba::jinja
