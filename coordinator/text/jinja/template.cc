#include "coordinator/text/jinja/template.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "coordinator/text/jinja/parser.h"
#include "coordinator/text/jinja/renderer.h"
#include "coordinator/text/jinja/runtime/error.h"
#include "coordinator/text/jinja/runtime/limits.h"
#include "coordinator/text/jinja/runtime/unicode.h"
#include "coordinator/text/jinja/runtime/value.h"

namespace amoeba::jinja {
namespace {

// In a `MarkedVariable`, runs of untrusted and trusted text alternate, with a
// byte between them that UTF-8 never has.
constexpr uint8_t kRunEnd = 0xFF;

MarkedText FromRuns(const std::vector<uint8_t>& bytes) {
  MarkedText text;
  bool trusted = false;
  for (auto begin = bytes.begin(); begin != bytes.end(); trusted = !trusted) {
    const auto end = std::find(begin, bytes.end(), kRunEnd);
    const std::string run(begin, end);
    trusted ? text.AppendTrusted(run) : text.Append(run);
    begin = end == bytes.end() ? end : end + 1;
  }
  return text;
}

Value FromJson(const OrderedJson& json, int& depth) {
  const DepthGuard guard(depth, kMaxValueDepth, {});
  if (json.is_string()) return json.get_ref<const std::string&>();
  if (json.is_binary()) return FromRuns(json.get_binary());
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

  absl::StatusOr<MarkedText> RenderMarked(
      const OrderedJson& variables, absl::Duration time_limit) const override {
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

absl::StatusOr<std::string> Template::Render(const OrderedJson& variables,
                                             absl::Duration time_limit) const {
  ABSL_ASSIGN_OR_RETURN(MarkedText text, RenderMarked(variables, time_limit));
  return std::move(text).TakeText();
}

OrderedJson MarkedVariable(const MarkedText& text) {
  if (text.trusted().empty()) return text.text();
  std::vector<uint8_t> bytes;
  const std::string_view whole = text.text();
  size_t done = 0;
  const auto add_run = [&](size_t end) {
    const std::string_view run = whole.substr(done, end - done);
    // A stray byte must not end a run.
    std::ranges::replace_copy(run, std::back_inserter(bytes),
                              static_cast<char>(kRunEnd), '?');
    bytes.push_back(kRunEnd);
    done = end;
  };
  for (const auto& [begin, end] : text.trusted()) {
    add_run(begin);
    add_run(end);
  }
  add_run(whole.size());
  return OrderedJson::binary(std::move(bytes));
}

}  // namespace amoeba::jinja
