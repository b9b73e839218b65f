#ifndef AMOEBA_COORDINATOR_GRPC_WORKER_MESSAGES_H_
#define AMOEBA_COORDINATOR_GRPC_WORKER_MESSAGES_H_

#include "model/protocol/control.h"
#include "proto/worker.pb.h"

namespace amoeba {

// The coordinator's half of the translation between model/protocol/control.h
// and proto/worker.proto. A report of no known kind becomes a `Failure`.
Report FromProto(const worker::v1::Report& report);
Heartbeat FromProto(const worker::v1::Heartbeat& heartbeat);
worker::v1::Command ToProto(const Command& command);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_WORKER_MESSAGES_H_
