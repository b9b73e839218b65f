#ifndef AMOEBA_WORKER_TRANSPORT_TRANSPORT_H_
#define AMOEBA_WORKER_TRANSPORT_TRANSPORT_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/backend.h"

namespace amoeba {

// Device memory to send to, or fill from, another rank. Never empty.
struct Transfer {
  int rank = 0;
  std::byte* data = nullptr;
  int64_t bytes = 0;
};

// One worker's end of the activation traffic of one epoch. One thread drives
// it; `Abort` may come from any. After any error it is of no more use.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // What the other ranks need to reach this one.
  virtual std::string address() const = 0;

  // Connects to every other rank and trades a greeting with it. Returns the
  // ranks that did not answer within `timeout`.
  virtual absl::StatusOr<std::vector<int32_t>> Connect(
      int rank, std::span<const std::string> addresses,
      absl::Duration timeout) = 0;

  // Starts to move data once what is queued on `stream` has run. Between two
  // ranks, the nth send meets the nth receive, which has its size. The caller
  // may queue ops on other buffers before it calls `Finish`.
  //
  // A lost peer or an abort is `kAborted`. Once either call has returned an
  // error, the communicator no longer touches the buffers.
  virtual absl::Status Start(Stream& stream, std::span<const Transfer> sends,
                             std::span<const Transfer> receives) = 0;
  // What is queued on `stream` after this sees the exchange complete.
  virtual absl::Status Finish(Stream& stream) = 0;

  // Makes the running call and all later ones fail promptly.
  virtual void Abort() = 0;
};

// A way to carry activations between workers. Outlives its communicators.
class Transport {
 public:
  virtual ~Transport() = default;

  // Opening is cheap, and a worker has one communicator at a time.
  virtual absl::StatusOr<std::unique_ptr<Communicator>> Open() = 0;

  // An upper bound on the host memory that the transport takes.
  virtual int64_t OverheadBytes() const = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_TRANSPORT_TRANSPORT_H_
