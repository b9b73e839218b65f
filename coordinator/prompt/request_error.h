// Refusals of a request with what a program needs to act on them, carried as
// payloads of the status.
#ifndef AMOEBA_COORDINATOR_PROMPT_REQUEST_ERROR_H_
#define AMOEBA_COORDINATOR_PROMPT_REQUEST_ERROR_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace amoeba {

// The field that is at fault.
inline constexpr std::string_view kFieldPayload = "amoeba/field";
// The OpenAI API's code for this kind of fault.
inline constexpr std::string_view kCodePayload = "amoeba/code";

inline absl::Status WithPayload(absl::Status status, std::string_view key,
                                std::string_view value) {
  status.SetPayload(key, absl::Cord(value));
  return status;
}

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

inline absl::Status NoTokenizer(std::string_view what) {
  return absl::FailedPreconditionError(
      absl::StrCat("The model has no tokenizer files, so it cannot take ", what,
                   ". Use token ids."));
}

// The message is the field's name and then `parts`.
template <typename... Parts>
absl::Status InvalidField(std::string_view field, const Parts&... parts) {
  return WithPayload(
      absl::InvalidArgumentError(absl::StrCat(field, " ", parts...)),
      kFieldPayload, field);
}

// Marks the refusal of a request whose prompt must be shortened. Clients such
// as LiteLLM know that by the first sentence, which is the OpenAI API's.
inline absl::Status AsOverflow(int max_seq_length, const absl::Status& status) {
  return WithPayload(
      {status.code(),
       absl::StrCat("This model's maximum context length is ", max_seq_length,
                    " tokens. ", status.message())},
      kCodePayload, "context_length_exceeded");
}

// `parts` give the prompt's size.
template <typename... Parts>
absl::Status PromptTooLong(int max_seq_length, const Parts&... parts) {
  return AsOverflow(
      max_seq_length,
      Invalid(parts...,
              ". Shorten the prompt, or raise the server's --max-seq-length."));
}

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_PROMPT_REQUEST_ERROR_H_
