// Who may join as a worker. Workers see every client's prompts.
#ifndef AMOEBA_COORDINATOR_GRPC_WORKER_ADMISSION_H_
#define AMOEBA_COORDINATOR_GRPC_WORKER_ADMISSION_H_

#include "absl/status/status.h"
#include "coordinator/serving/front_options.h"
#include "grpcpp/server_context.h"

namespace amoeba {

// At the launcher's socket, whose name every user of the machine can see, a
// worker needs the launcher's secret or the token.
absl::Status AdmitLocalWorker(const grpc::ServerContextBase& call,
                              const FrontOptions& options);

// At the gRPC `port`, it needs the token. A server on loopback that has none
// admits the processes of its own user, if they have one of any API keys. A key
// alone will not do, since it would let one client read the others' prompts.
absl::Status AdmitJoiningWorker(const grpc::ServerContextBase& call,
                                const FrontOptions& options, int port);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_WORKER_ADMISSION_H_
