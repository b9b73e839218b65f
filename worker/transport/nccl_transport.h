#ifndef AMOEBA_WORKER_TRANSPORT_NCCL_TRANSPORT_H_
#define AMOEBA_WORKER_TRANSPORT_NCCL_TRANSPORT_H_

#include <memory>

#include "absl/time/time.h"
#include "kernels/backend.h"
#include "worker/transport/nccl_api.h"
#include "worker/transport/transport.h"

namespace amoeba {

// Carries device memory as NCCL's grouped sends and receives, which are kernels
// on the caller's stream. So an exchange does not hold the host up, and its
// failure may show only in `Verify`. A kernel that waits for a lost peer ends
// at `Abort`, or when NCCL notices.
//
// NCCL forms for all ranks or for none, and cannot say who was missing. So
// `Connect` first calls the roll over `roll_call`, which carries nothing else.
// NCCL then has `setup_timeout` to form and to pass a greeting.
//
// `backend` outlives the communicators.
std::unique_ptr<Transport> MakeNcclTransport(
    nccl::Api api, Backend& backend, std::unique_ptr<Transport> roll_call,
    absl::Duration setup_timeout = absl::Minutes(1));

}  // namespace amoeba

#endif  // AMOEBA_WORKER_TRANSPORT_NCCL_TRANSPORT_H_
