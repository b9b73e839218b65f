// The back ends and transports that `amoeba-worker` can run on.
#ifndef AMOEBA_WORKER_DEVICE_H_
#define AMOEBA_WORKER_DEVICE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "model/protocol/control.h"
#include "worker/transport/transport.h"
#include "worker/worker.h"

namespace amoeba {

struct DeviceOptions {
  std::string kind = "auto";  // Or "cpu" or "cuda".
  int threads = 1;
  int decode_threads = 0;      // Of those; 0 is all.
  bool loopback_only = false;  // Every worker is on this machine.

  std::string instruction_set;  // For a CPU. If empty, any that it has.

  // For a GPU.
  int gpu = -1;  // Its ordinal. If negative, the first usable one.
  std::string memory = "0.9";
  std::string misses = "auto";  // Or "copy" or "split".
  bool described = false;       // There is none, and `memory` is its size.
  bool alone = false;  // No other worker will come, so NCCL needs no room.
};

struct Device {
  Hello hello;  // Only what tells of the device is filled in.
  std::unique_ptr<Transport> transport;
  Worker::Options worker;
};

// Call it before there are other threads. `memory` lacks only the GPU's budget.
absl::StatusOr<Device> OpenDevice(const DeviceOptions& options,
                                  const MemoryRequest& memory);

// The CPU's back end, whatever `options.kind` is.
absl::StatusOr<std::unique_ptr<Backend>> OpenHost(const DeviceOptions& options,
                                                  int threads);

// A line for each usable GPU: its ordinal, its free bytes and its name.
absl::StatusOr<std::string> DescribeGpus();

// Two lines: this build's back ends, and the CPU's best instruction set.
std::string DescribeBackEnds();

}  // namespace amoeba

#endif  // AMOEBA_WORKER_DEVICE_H_
