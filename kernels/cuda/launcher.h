#ifndef AMOEBA_KERNELS_CUDA_LAUNCHER_H_
#define AMOEBA_KERNELS_CUDA_LAUNCHER_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/kernel.h"

namespace amoeba::cuda {

// A queue, and the means to move ordinary host memory through it without
// waiting for the device. One thread uses it at a time.
//
// Bytes pass through a ring of pinned segments. The host waits only when it
// comes round to a segment whose copies have not run yet.
class Launcher {
 public:
  // The most that may be staged for one launch, or for a run of launches that
  // share lists.
  static constexpr int64_t kMaxStagedBytes = 512 << 10;
  static constexpr int kSegments = 4;
  // What it pins and, if it `stages`, takes of the device.
  static constexpr int64_t kRingBytes = kSegments * kMaxStagedBytes;

  static absl::StatusOr<std::unique_ptr<Launcher>> Create(Gpu& gpu,
                                                          bool stages);

  const CudaDevice& device() const { return device_; }
  Queue& queue() { return *queue_; }

  template <typename Args>
  void Launch(const Kernel<Args>& kernel, Grid grid,
              const std::type_identity_t<Args>& args) {
    static_assert(std::is_trivially_copyable_v<Args>);
    queue_->Launch(kernel, grid, std::as_bytes(std::span(&args, 1)));
  }

  // A copy of `values` on the device, aligned to 16 bytes, for the launches
  // that follow.
  template <typename T>
  const T* Stage(std::span<const T> values) {
    return reinterpret_cast<const T*>(StageBytes(std::as_bytes(values)));
  }

  // Stages `values` only if `list` cannot hold them.
  template <typename T, int N>
  void Fill(List<T, N>& list, std::type_identity_t<std::span<const T>> values) {
    list.staged = values.size() > N ? Stage(values) : nullptr;
    if (list.staged == nullptr) std::ranges::copy(values, list.held);
  }

  // As in `Stream`.
  void Upload(std::span<const std::byte> from, void* to);
  void Download(const void* from, std::span<std::byte> to);
  std::shared_ptr<Event> Record();
  void Wait(Event& event);
  absl::Status Synchronize();

 private:
  class Downloads;
  class DeliveringEvent;

  explicit Launcher(const CudaDevice& device) : device_(device) {}

  const std::byte* StageBytes(std::span<const std::byte> bytes);
  // The offset in the ring of `bytes` that the host may overwrite.
  int64_t Reserve(int64_t bytes);

  const CudaDevice& device_;
  std::shared_ptr<std::byte> pinned_;
  Buffer mirror_;  // On the device. The queue's order protects it.
  std::shared_ptr<Downloads> downloads_;
  std::unique_ptr<Queue> queue_;  // Ends before the memory that it uses.
  // Each follows the last copy of its segment.
  std::array<std::shared_ptr<Event>, kSegments> fences_;
  int segment_ = 0;
  int64_t used_ = 0;  // Of that segment.
};

// Calls `launch(first, count)` on runs of `items` that can each be staged.
template <typename Launch>
void InStagedRuns(int items, int64_t item_bytes, const Launch& launch) {
  const int most = static_cast<int>(Launcher::kMaxStagedBytes / item_bytes);
  for (int first = 0; first < items; first += most) {
    launch(first, std::min(most, items - first));
  }
}

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_LAUNCHER_H_
