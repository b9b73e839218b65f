#include "coordinator/text/jinja/template.h"

#include <iostream>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "base/json.h"
#include "client/command/verbs.h"

namespace amoeba::client {

absl::Status RenderTemplate(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string source,
                        ReadFile(path, kMaxInputBytes));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<jinja::Template> parsed,
                        jinja::Template::Parse(source, path));
  ABSL_ASSIGN_OR_RETURN(const std::string input,
                        ReadStandardInput(kMaxInputBytes));
  ABSL_ASSIGN_OR_RETURN(const OrderedJson variables,
                        ParseOrderedJson(input, "standard input"));
  if (!variables.is_object()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "standard input holds a JSON ", variables.type_name(),
        ", not an object of variables such as {\"messages\": [...]}"));
  }
  ABSL_ASSIGN_OR_RETURN(const std::string text, parsed->Render(variables));
  std::cout << text;
  return absl::OkStatus();
}

}  // namespace amoeba::client
