#include "coordinator/prompt/request_json.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {

absl::StatusOr<OrderedJson> ParseRequestJson(std::string_view text,
                                             std::string_view name) {
  int values = 0;
  std::vector<int> keys;  // Of each object that is open.
  for (size_t i = 0; i < text.size() && keys.size() <= kMaxJsonDepth; ++i) {
    const char c = text[i];
    if (c == '"') {
      ++i;
      while (i < text.size() && text[i] != '"') i += text[i] == '\\' ? 2 : 1;
    } else if (c == '{') {
      keys.push_back(0);
    } else if (c == '}' && !keys.empty()) {
      keys.pop_back();
    } else if (c == ':' && !keys.empty() && ++keys.back() > kMaxRequestKeys) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, " has an object with more than the limit of ",
                       kMaxRequestKeys, " keys"));
    }
    if ((c == ',' || c == '[' || c == '{') && ++values > kMaxRequestValues) {
      // Such as a prompt of token ids.
      return WithPayload(Invalid(name, " has more than the limit of ",
                                 kMaxRequestValues, " values"),
                         kCodePayload, "context_length_exceeded");
    }
  }
  return ParseOrderedJson(text, name);
}

}  // namespace amoeba
