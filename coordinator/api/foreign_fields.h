// The fields of other servers and routes that would change the answer. A route
// that has not read one refuses it, unless its value asks for nothing. Every
// field that is not listed here is ignored.
#ifndef AMOEBA_COORDINATOR_API_FOREIGN_FIELDS_H_
#define AMOEBA_COORDINATOR_API_FOREIGN_FIELDS_H_

#include "coordinator/api/request_body.h"

namespace amoeba {

// Call these when the route has read all that it obeys of `object`.
void RefuseForeignFields(const Field& object);
// Only those that would change the prompt's tokens.
void RefuseForeignPromptFields(const Field& object);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_API_FOREIGN_FIELDS_H_
