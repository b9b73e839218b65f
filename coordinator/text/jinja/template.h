#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_TEMPLATE_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_TEMPLATE_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/json.h"
#include "coordinator/text/marked_text.h"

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
  // `kInvalidArgument` with its message, as does one that computes for longer
  // than `time_limit`. Time in which the thread does not run is not counted.
  absl::StatusOr<std::string> Render(
      const OrderedJson& variables,
      absl::Duration time_limit = absl::InfiniteDuration()) const;

  // The same text, in which what the template itself wrote is trusted. The
  // strings and keys of `variables` are not, except through `MarkedVariable`.
  virtual absl::StatusOr<MarkedText> RenderMarked(
      const OrderedJson& variables, absl::Duration time_limit) const = 0;
};

// What a template sees as this string, marks included. It is a binary value,
// which no JSON text can spell.
OrderedJson MarkedVariable(const MarkedText& text);

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_TEMPLATE_H_
