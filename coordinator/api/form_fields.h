#ifndef AMOEBA_COORDINATOR_API_FORM_FIELDS_H_
#define AMOEBA_COORDINATOR_API_FORM_FIELDS_H_

#include "coordinator/api/request_body.h"
#include "coordinator/generation/form.h"

namespace amoeba {

// Reads response_format, and the fields with which vLLM and llama.cpp hold an
// answer to a form. A request may have only one.
void ReadAnswerForm(const Field& object, ReplyForm& form);

// Reads one with a type such as "json_schema", whose schema is `schema`.
void ReadTypedForm(const Field& format, const Field& schema, ReplyForm& form);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_API_FORM_FIELDS_H_
