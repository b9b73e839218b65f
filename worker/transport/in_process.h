#ifndef AMOEBA_WORKER_TRANSPORT_IN_PROCESS_H_
#define AMOEBA_WORKER_TRANSPORT_IN_PROCESS_H_

#include <cstdint>
#include <memory>

#include "absl/time/time.h"
#include "worker/transport/transport.h"

namespace amoeba {

// Joins the workers of one test process, and breaks on request. Safe to use
// from any thread. Its transports may outlive it.
//
// It is as unforgiving as a real transport may be. A send completes only once
// its receive has started; receive buffers hold NaN between `Start` and
// `Finish`; and nobody is told that a peer has aborted or closed. It CHECKs
// that sends and receives pair up in size, and that a send's buffer does not
// change before `Finish`.
class InProcessNetwork {
 public:
  struct Options {
    uint64_t seed = 0;
    // Each `Start` and `Finish` first sleeps for a random time up to this.
    absl::Duration max_delay = absl::ZeroDuration();
  };

  InProcessNetwork() : InProcessNetwork(Options()) {}
  explicit InProcessNetwork(const Options& options);

  // `endpoint` is any number that the caller has not used yet, and names the
  // transport in the calls below. A restarted worker takes a new one.
  std::unique_ptr<Transport> MakeTransport(int endpoint);

  // As a crash: its own calls fail for good, and so do those that wait for it.
  void Kill(int endpoint);

  // As a cut cable: nothing gets in or out until `Heal`, and nobody is told.
  void Partition(int endpoint);
  void Heal(int endpoint);

  // Makes its `nth` exchange from now, counted from 1, fail with `kAborted`.
  void FailExchange(int endpoint, int nth);

  // Known only to the implementation.
  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_TRANSPORT_IN_PROCESS_H_
