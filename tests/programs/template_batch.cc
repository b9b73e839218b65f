// Renders many templates in one process, for tests/parity/test_templates.py.
//
// Each line of input is {"template": TEXT, "variables": [OBJECT...]}. Each line
// of output is a list with {"text": TEXT} or {"error": TEXT} for each object.

#include <iostream>
#include <string>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "coordinator/text/jinja/template.h"

int main() {
  using amoeba::OrderedJson;
  for (std::string line; std::getline(std::cin, line);) {
    const OrderedJson job = amoeba::ParseOrderedJson(line, "input").value();
    const auto parsed = amoeba::jinja::Template::Parse(
        job["template"].get<std::string>(), "template");
    OrderedJson results = OrderedJson::array();
    for (const OrderedJson& variables : job["variables"]) {
      const absl::StatusOr<std::string> text =
          parsed.ok() ? (*parsed)->Render(variables) : parsed.status();
      results.push_back(
          {{text.ok() ? "text" : "error",
            text.value_or(std::string(text.status().message()))}});
    }
    std::cout << results << '\n';
  }
}
