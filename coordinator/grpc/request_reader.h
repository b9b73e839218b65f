#ifndef AMOEBA_COORDINATOR_GRPC_REQUEST_READER_H_
#define AMOEBA_COORDINATOR_GRPC_REQUEST_READER_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "coordinator/grpc/watchdog.h"
#include "coordinator/serving/allowance.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/byte_buffer.h"

namespace amoeba {

// Reads the one message of `call` into `request`, within the allowance. A
// client cannot send it before `read` is called. `work` is given the size that
// parsing it and preparing its prompts can take; `PreparingBytes` has
// `longest_text`.
absl::Status ReadRequest(grpc::ServerContext& call,
                         absl::FunctionRef<bool(grpc::ByteBuffer*)> read,
                         Watchdog& watchdog, Allowance& allowance,
                         int64_t longest_text, Allowance::Hold& work,
                         google::protobuf::Message& request);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_REQUEST_READER_H_
