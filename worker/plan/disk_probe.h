#ifndef AMOEBA_WORKER_PLAN_DISK_PROBE_H_
#define AMOEBA_WORKER_PLAN_DISK_PROBE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// In bytes a second.
struct DiskRates {
  // While there is always more to read, and all threads compute.
  double queued = 0;
  double bursts = 0;  // When each burst must end before the next is known.
  // The bytes that cost the threads which compute a second. Readers and virtual
  // disks take their cores, and they may have to pack an expert to run it.
  double per_lost_second = 0;
};

// Lets a small expert cache with `readers` threads miss for most of a second.
// A burst is about `burst_bytes`. If `spec` has no files, this program's own
// file stands in, so that nothing has to be written.
absl::StatusOr<DiskRates> ProbeDisk(const ModelSpec& spec, Backend& backend,
                                    int readers, int64_t burst_bytes);

}  // namespace amoeba

#endif  // AMOEBA_WORKER_PLAN_DISK_PROBE_H_
