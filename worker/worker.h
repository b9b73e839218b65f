#ifndef AMOEBA_WORKER_WORKER_H_
#define AMOEBA_WORKER_WORKER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cache/weight_reader.h"
#include "kernels/backend.h"
#include "model/control.h"
#include "model/memory_plan.h"
#include "model/model_spec.h"
#include "worker/transport/transport.h"

namespace amoeba {

// A worker's side of the protocol in model/control.h, with no wire in it.
//
// One thread calls `Handle`. Any thread may call `OnAbort` and `heartbeat`.
class Worker {
 public:
  struct Options {
    MemoryRequest memory;
    // Called once, with the instruction set of the coordinator's `Welcome`.
    std::function<absl::StatusOr<std::unique_ptr<Backend>>(const std::string&)>
        make_backend;
    std::function<absl::StatusOr<std::unique_ptr<WeightReader>>(
        const ModelSpec&, const WeightReader::Options&)>
        open_reader = &WeightReader::Open;
    absl::Duration connect_timeout = absl::Seconds(5);
  };

  // `spec` and `transport` outlive the worker.
  Worker(const ModelSpec& spec, Transport& transport, Options options);
  ~Worker();

  // Carries out a command, and returns the answer if it has one. The caller
  // deals with `Dismissal`.
  std::optional<Report> Handle(const Command& command);

  void OnAbort(const Abort& abort);
  Heartbeat heartbeat() const;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_WORKER_H_
