#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_TEMPLATE_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_TEMPLATE_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace amoeba::jinja {

// A parsed chat template, with the settings and helpers that transformers gives
// Jinja. Safe to use from any thread.
class Template {
 public:
  // Errors start with `name`, a line and a column.
  static absl::StatusOr<std::unique_ptr<Template>> Parse(
      std::string_view source, std::string_view name);

  virtual ~Template() = default;

  // `variables` is an object. A template that raises or fails on them gives
  // `kInvalidArgument` with its message.
  virtual absl::StatusOr<std::string> Render(
      const OrderedJson& variables) const = 0;
};

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_TEMPLATE_H_
