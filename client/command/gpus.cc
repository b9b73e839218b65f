#include "client/command/gpus.h"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/round.h"
#include "base/sizes.h"
#include "client/command/programs.h"

namespace amoeba::client {

absl::StatusOr<std::vector<Gpu>> ListGpus(const std::string& worker_program) {
  ABSL_ASSIGN_OR_RETURN(const std::string lines,
                        OutputOf({worker_program, "--list-gpus"}));
  std::istringstream output(lines);
  std::vector<Gpu> gpus;
  std::string name;
  for (Gpu gpu; output >> gpu.ordinal >> gpu.free_bytes;
       std::getline(output, name)) {
    gpus.push_back(gpu);
  }
  if (gpus.empty()) return absl::NotFoundError("the search found no GPU");
  return gpus;
}

absl::StatusOr<std::vector<GpuShare>> ShareGpus(
    std::span<const Gpu> gpus, int workers, std::string_view device_memory) {
  const int used = std::min(workers, static_cast<int>(gpus.size()));
  int64_t free_bytes = 0;
  for (const Gpu& gpu : gpus.first(used)) free_bytes += gpu.free_bytes;
  ABSL_ASSIGN_OR_RETURN(const int64_t budget,
                        ParseSize(device_memory, free_bytes),
                        _.SetPrepend() << "--device-memory ");
  if (budget > free_bytes) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--device-memory is ", FormatSize(budget), ", but only ",
        FormatSize(free_bytes), " is free on the ",
        used == 1 ? "GPU" : absl::StrCat(used, " GPUs"), " in use. Lower it."));
  }
  std::vector<GpuShare> shares;
  for (int worker = 0; worker < workers; ++worker) {
    const Gpu& gpu = gpus[worker % used];
    const int sharers = CeilDiv(workers - worker % used, used);
    const double part = static_cast<double>(gpu.free_bytes) /
                        static_cast<double>(free_bytes) / sharers;
    shares.push_back(
        {gpu.ordinal,
         std::max<int64_t>(std::llround(part * static_cast<double>(budget)), 1),
         part, sharers > 1});
  }
  return shares;
}

}  // namespace amoeba::client
