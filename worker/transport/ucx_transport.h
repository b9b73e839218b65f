#ifndef AMOEBA_WORKER_TRANSPORT_UCX_TRANSPORT_H_
#define AMOEBA_WORKER_TRANSPORT_UCX_TRANSPORT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "worker/transport/transport.h"

namespace amoeba {

struct UcxOptions {
  // Uses only shared memory, and opens no port. Set this whenever every worker
  // is one user's on one machine.
  bool loopback_only = false;
};

// Carries host memory over shared memory, TCP or RDMA, whichever UCX finds best
// for each peer. ucx_context.h has the settings.
//
// An address has a secret in it, without which no message is received. Nothing
// is encrypted.
//
// UCX starts at the first `address` or `Connect`, so a lone worker pays
// nothing. If it cannot start, the address is empty and `Connect` says why.
//
// `OverheadBytes` holds for up to 12 ranks on one machine. RDMA has buffers of
// its own, which it does not count.
//
// A peer that is stopped or cut off goes unnoticed, as may one that dies while
// using shared memory. It takes `Abort` to end such an exchange.
std::unique_ptr<Transport> MakeUcxTransport(const UcxOptions& options = {});

}  // namespace amoeba

#endif  // AMOEBA_WORKER_TRANSPORT_UCX_TRANSPORT_H_
