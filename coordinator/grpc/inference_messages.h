// Between the public API's messages and the engine's types.
#ifndef AMOEBA_COORDINATOR_GRPC_INFERENCE_MESSAGES_H_
#define AMOEBA_COORDINATOR_GRPC_INFERENCE_MESSAGES_H_

#include "absl/status/statusor.h"
#include "coordinator/cluster/server_status.h"
#include "coordinator/generation/generation.h"
#include "proto/inference.pb.h"

namespace amoeba {

absl::StatusOr<Prompt> FromProto(const v1::Prompt& prompt);
// `to` has the defaults, for the fields that are unset.
GenerationParams FromProto(const v1::GenerationParams& from,
                           GenerationParams to);
v1::Generation ToProto(const Generation& from);
void ToProto(const ServerStatus& from, v1::StatusResponse& to);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_INFERENCE_MESSAGES_H_
