#include "model/formats/module_list.h"

#include <re2/re2.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace amoeba {
namespace {

// Each is tried on every matrix.
constexpr size_t kMaxExpressions = 512;

std::string_view WithoutRoot(std::string_view name) {
  const size_t layers = name.find("layers.");
  const bool decoder =
      layers != name.npos &&
      (layers == 0 || name.substr(0, layers).ends_with("model.") ||
       name.substr(0, layers).ends_with("backbone."));
  return decoder ? name.substr(layers)
                 : absl::StripPrefix(name, "language_model.");
}

}  // namespace

void ModuleList::AddAll(const Json& patterns) {
  for (const Json& pattern : patterns) {
    if (pattern.is_string()) Add(pattern.get_ref<const std::string&>());
  }
}

void ModuleList::Add(std::string_view pattern) {
  std::string expression;
  if (absl::ConsumePrefix(&pattern, "re:")) {
    expression = pattern;
  } else if (absl::StrContains(pattern, '*')) {
    expression = absl::StrCat(
        pattern.starts_with('*') || WithoutRoot(pattern) != pattern ? ".*" : "",
        absl::StrReplaceAll(WithoutRoot(pattern), {{".", "\\."}, {"*", ".*"}}),
        "(\\.|$)");
  } else {
    names_.emplace(WithoutRoot(pattern));
    return;
  }
  if (expressions_.size() < kMaxExpressions) {
    expressions_.push_back(std::make_shared<RE2>(expression, RE2::Quiet));
  }
}

bool ModuleList::Has(std::string_view module) const {
  const std::string_view own = WithoutRoot(module);
  if (names_.contains(own) || names_.contains(own.substr(own.rfind('.') + 1)))
    return true;
  for (size_t dot = own.find('.'); dot != own.npos;
       dot = own.find('.', dot + 1)) {
    if (names_.contains(own.substr(0, dot))) return true;
  }
  return std::ranges::any_of(expressions_, [&](const auto& expression) {
    std::string_view rest = module;
    return RE2::Consume(&rest, *expression);
  });
}

}  // namespace amoeba
