#ifndef AMOEBA_WORKER_PLAN_DESCRIBED_GPU_H_
#define AMOEBA_WORKER_PLAN_DESCRIBED_GPU_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "kernels/backend.h"

namespace amoeba {

// Stands for a GPU that this machine lacks, so that a worker's footprint on it
// can be measured. It runs nothing.
class DescribedGpu final : public Backend {
 public:
  // Guesses at what CUDA's context takes of the device, and of the host.
  static constexpr int64_t kContextBytes = 512 << 20;

  // `host` stands in for its scratch and its packing, which are much alike.
  DescribedGpu(int64_t bytes, std::unique_ptr<Backend> host)
      : bytes_(bytes), host_(std::move(host)) {}

  std::optional<DeviceMemory> device_memory() const override {
    return DeviceMemory{bytes_, bytes_ - kContextBytes, kContextBytes,
                        kContextBytes};
  }
  int64_t StreamBytes(const OpLimits& limits) const override {
    return host_->StreamBytes(limits);
  }
  void PackWeights(const MatrixShape& shape, const std::byte* from,
                   std::byte* to) const override {
    host_->PackWeights(shape, from, to);
  }

  absl::StatusOr<Buffer> Allocate(int64_t /*bytes*/) override {
    return Absent();
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      const OpLimits& /*limits*/) override {
    return Absent();
  }

 private:
  static absl::Status Absent() {
    return absl::FailedPreconditionError("a described GPU can only be planned");
  }

  const int64_t bytes_;
  const std::unique_ptr<Backend> host_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_PLAN_DESCRIBED_GPU_H_
