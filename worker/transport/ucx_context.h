#ifndef AMOEBA_WORKER_TRANSPORT_UCX_CONTEXT_H_
#define AMOEBA_WORKER_TRANSPORT_UCX_CONTEXT_H_

#include <ucp/api/ucp.h>

#include <memory>

#include "absl/status/statusor.h"

namespace amoeba {

using UcxContext = std::unique_ptr<ucp_context, decltype(&ucp_cleanup)>;

// Starts UCX for tagged messages, with its log sent to ours.
//
// Shared memory is System V's, so the size of /dev/shm does not matter, and
// nothing is left behind by a crash. Messages under 64 KiB are sent at once;
// larger ones wait for their receive, and so take no memory of their own.
//
// UCX's environment variables override each setting. For example, UCX_TLS=tcp
// turns shared memory off, and UCX_NET_DEVICES=eth1 picks the network.
absl::StatusOr<UcxContext> MakeUcxContext(bool loopback_only);

// OK, or an error that reads "UCX cannot <action>: <reason>".
absl::Status UcxStatus(ucs_status_t status, const char* action);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_TRANSPORT_UCX_CONTEXT_H_
