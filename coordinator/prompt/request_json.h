#ifndef AMOEBA_COORDINATOR_PROMPT_REQUEST_JSON_H_
#define AMOEBA_COORDINATOR_PROMPT_REQUEST_JSON_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace amoeba {

// A parsed value takes up to 50 bytes, however short its text.
inline constexpr int kMaxRequestValues = 1 << 19;
// Parsing takes time that is quadratic in the size of an object.
inline constexpr int kMaxRequestKeys = 1024;

// `ParseOrderedJson` for a client's text, which it first holds to these limits.
absl::StatusOr<OrderedJson> ParseRequestJson(std::string_view text,
                                             std::string_view name);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_REQUEST_JSON_H_
