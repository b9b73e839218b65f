#ifndef AMOEBA_WORKER_WORKER_OPTIONS_H_
#define AMOEBA_WORKER_WORKER_OPTIONS_H_

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cache/io/weight_reader.h"
#include "cache/store/importance_file.h"
#include "cache/trace/trace.h"
#include "kernels/backend.h"
#include "worker/memory/memory_plan.h"
#include "worker/prefixes/prefix_folder.h"
#include "worker/spill_store.h"

namespace amoeba {

struct WorkerOptions {
  MemoryRequest memory;
  // Called with the instruction set of `LoadEarly` or of the `Welcome`.
  std::function<absl::StatusOr<std::shared_ptr<Backend>>(const std::string&)>
      make_backend;
  std::function<absl::StatusOr<std::unique_ptr<WeightReader>>(
      const ModelSpec&, const WeightReader::Options&)>
      open_reader = &WeightReader::Open;
  absl::Duration connect_timeout = absl::Seconds(5);
  // If set, runs a share of the experts that a GPU lacks.
  std::shared_ptr<Backend> miss_backend;
  // If set, the back end must agree with this one before the worker loads.
  std::shared_ptr<Backend> judge;
  std::shared_ptr<TraceWriter> trace;          // If set, gets every step.
  std::shared_ptr<ImportanceFile> importance;  // Likewise, but only on a CPU.
  // An existing folder for what the worker keeps on disk, or empty. Other
  // workers and other models may share it.
  std::filesystem::path offload_dir;
  std::function<absl::StatusOr<std::unique_ptr<SpillStore>>(int slots)>
      open_spill = &SpillStore::InMemory;
  // If it has a parent. The worker adds the page size, and its instruction
  // set to the identity.
  PrefixFolder::Options prefixes;
  std::shared_ptr<const ModelSpec> drafter;  // From `LoadDrafter`, or null.
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_WORKER_OPTIONS_H_
