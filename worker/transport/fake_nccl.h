#ifndef AMOEBA_WORKER_TRANSPORT_FAKE_NCCL_H_
#define AMOEBA_WORKER_TRANSPORT_FAKE_NCCL_H_

#include <memory>

#include "worker/transport/nccl_api.h"

namespace amoeba {

// NCCL for the ranks of one test process, on streams of the deferred back end.
// Safe to use from any thread. Its function tables may outlive it.
//
// It is as unforgiving as the real one. Non-blocking calls finish only after
// some polls; a group's kernel blocks its stream until its peers' kernels run;
// an aborted kernel leaves NaN in its receive buffers; and nobody is told of a
// peer's end. It CHECKs that sends and receives pair up in size, and that the
// rules for ids, groups, calls in progress, threads and aborts are kept.
class FakeNccl {
 public:
  FakeNccl();

  // The library as one process sees it.
  nccl::Api MakeApi();

  // Gives every open communicator this asynchronous result.
  void FailAll(nccl::Result result);

  // From now on a blocking group does not end until it is aborted, as when a
  // peer dies before the two have connected.
  void StallGroups();

  // Each non-blocking call takes one.
  int threads_started() const;
  int ids_made() const;
  int open_communicators() const;

  // Known only to the implementation.
  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_TRANSPORT_FAKE_NCCL_H_
