#ifndef AMOEBA_WORKER_SESSION_H_
#define AMOEBA_WORKER_SESSION_H_

#include <string>

#include "absl/status/status.h"
#include "model/protocol/control.h"
#include "worker/worker.h"

namespace amoeba {

struct SessionOptions {
  std::string coordinator;  // HOST:PORT
  std::string token;        // May be empty.
  Hello hello;
  std::string tls_ca;  // PEM certificates to trust. Empty means no TLS.
  // Whether the coordinator was started on this machine at the same moment.
  bool local = false;
};

struct SessionEnd {
  absl::Status status;  // OK if the coordinator shut down.
  // Whether a new process might fare better: true if this one was cut off or
  // evicted, and false if it was refused or could not load.
  bool worth_retrying = false;
  // The coordinator went without a word. The worker can serve its successor.
  bool orphaned = false;
};

// Joins the coordinator over gRPC, waiting for it if need be, and runs its
// commands on the calling thread until the session ends. The worker can then
// have another, and keeps what it has loaded.
SessionEnd RunSession(const SessionOptions& options, Worker& worker);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_SESSION_H_
