#ifndef AMOEBA_COORDINATOR_GRPC_WATCHDOG_H_
#define AMOEBA_COORDINATOR_GRPC_WATCHDOG_H_

#include <chrono>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "grpcpp/server_context.h"

namespace amoeba {

// Ends calls whose clients keep a read or a write waiting, for which gRPC has
// no timeout. Thread-safe.
class Watchdog {
 public:
  // Asked now and then, on the watchdog's thread. An error ends the call.
  using Judge = absl::FunctionRef<absl::Status(absl::Duration waited)>;

  Watchdog();
  ~Watchdog();

  // Runs a read or a write of `call`. Gives the error of `judge`, or kCancelled
  // if it failed for another reason.
  absl::Status Run(grpc::ServerContext& call, Judge judge,
                   absl::FunctionRef<bool()> operation);

 private:
  struct Watched {
    grpc::ServerContext& call;
    Judge judge;
    std::chrono::steady_clock::time_point start;
    absl::Status verdict;
  };

  void Look();

  absl::Mutex mutex_;
  absl::flat_hash_set<Watched*> watched_ ABSL_GUARDED_BY(mutex_);
  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_GRPC_WATCHDOG_H_
