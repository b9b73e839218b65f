#ifndef AMOEBA_COORDINATOR_HTTP_ERROR_RESPONSE_H_
#define AMOEBA_COORDINATOR_HTTP_ERROR_RESPONSE_H_

#include "absl/status/status.h"
#include "coordinator/http/http_server.h"

namespace amoeba {

// With the OpenAI API's error body, which is every route's default.
HttpResponse ErrorResponse(const absl::Status& status);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_ERROR_RESPONSE_H_
