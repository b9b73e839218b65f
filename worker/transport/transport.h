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

// Adds nothing for no values.
template <typename T>
void AddTransfer(int rank, Tensor<T> values, std::vector<Transfer>& transfers) {
  if (values.size() == 0) return;
  transfers.push_back(
      {rank, reinterpret_cast<std::byte*>(values.data), values.bytes()});
}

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

  // Where exchanges run on the stream, one that fails after `Finish` leaves
  // rubbish in its buffers. So what the stream has computed counts only if this
  // succeeds afterwards.
  virtual absl::Status Verify() { return absl::OkStatus(); }

  // Makes the running call and all later ones fail promptly, and frees a stream
  // that waits for a peer. Does not block.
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
  // The same for a device's own memory.
  virtual int64_t DeviceOverheadBytes() const { return 0; }

  // Grows while a `Connect` rightly takes longer than its timeout. Any thread
  // may ask.
  virtual int64_t progress() const { return 0; }
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_TRANSPORT_TRANSPORT_H_
