#ifndef AMOEBA_KERNELS_CUDA_RUNTIME_LAUNCHER_H_
#define AMOEBA_KERNELS_CUDA_RUNTIME_LAUNCHER_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/kernel.h"
#include "kernels/cuda/runtime/gpu.h"
#include "kernels/cuda/runtime/replayer.h"

namespace amoeba::cuda {

// A queue, and the means to move ordinary host memory through it without
// waiting for the device. One thread uses it at a time.
//
// Bytes pass through a ring of pinned segments. The host waits only when it
// comes round to a segment whose copies have not run yet.
//
// While repeats are expected, launches are held back for a `Replayer`. What
// they stage is then gathered in one block, which goes to the device just
// before them. So their arguments stay the same while their lists change.
class Launcher {
 public:
  // The most that may be staged for one launch, or for a run of launches that
  // share lists.
  static constexpr int64_t kMaxStagedBytes = 512 << 10;
  static constexpr int kSegments = 4;
  // What it pins.
  static constexpr int64_t kRingBytes = kSegments * kMaxStagedBytes;
  // What it takes of the device if it stages: a copy of the ring, and the
  // block.
  static constexpr int64_t kDeviceBytes = kRingBytes + kMaxStagedBytes;

  // It stages only if it is given `copy_words`. That kernel moves its lists,
  // which in the copy engine would wait behind other streams' large copies.
  static absl::StatusOr<std::unique_ptr<Launcher>> Create(
      Gpu& gpu, Kernel<CopyWordsArgs> copy_words = {});

  const CudaDevice& device() const { return device_; }
  // For work that must follow all that it has been given.
  Queue& queue();
  void* native_handle();

  template <typename Args>
  void Launch(const Kernel<Args>& kernel, Grid grid,
              std::type_identity_t<Args> args) {
    static_assert(std::is_trivially_copyable_v<Args>);
#if __has_builtin(__builtin_clear_padding)  // Or else fewer runs look alike.
    __builtin_clear_padding(&args);
#endif
    Launch({kernel, grid, std::as_bytes(std::span(&args, 1))});
  }

  // A copy of `values` on the device, aligned to 16 bytes, for the launches
  // that follow.
  template <typename T>
  const T* Stage(std::span<const T> values) {
    return reinterpret_cast<const T*>(StageBytes(std::as_bytes(values)));
  }

  // For values that come again with their launch. Stages them only if `list`
  // cannot hold them.
  template <typename T, int N>
  void Hold(List<T, N>& list, std::type_identity_t<std::span<const T>> values) {
    list = {.staged = values.size() > N ? Stage(values) : nullptr};
    if (list.staged == nullptr) std::ranges::copy(values, list.held);
  }

  // The same for values that change from step to step.
  template <typename T, int N>
  void Fill(List<T, N>& list, std::type_identity_t<std::span<const T>> values) {
    if (!repeating_) return Hold(list, values);
    list = {.staged = Stage(values)};
  }

  // As in `Stream`.
  void ExpectRepeats(bool likely);
  void Upload(std::span<const std::byte> from, void* to);
  void Download(const void* from, std::span<std::byte> to);
  std::shared_ptr<Event> Record();
  void Wait(Event& event);
  absl::Status Synchronize();

 private:
  class Downloads;
  class DeliveringEvent;

  explicit Launcher(const CudaDevice& device) : device_(device) {}

  void Launch(const KernelLaunch& launch);
  // Queues what has been held back.
  void Flush();
  const std::byte* StageBytes(std::span<const std::byte> bytes);
  // Null if the block has no room.
  const std::byte* StageInBlock(std::span<const std::byte> bytes);
  // Copies `bytes` to the ring.
  std::byte* Pin(std::span<const std::byte> bytes);
  void CopyWords(const std::byte* from, void* to, size_t bytes);
  std::shared_ptr<Event> RecordQueued();
  // The offset in the ring of `bytes` that the host may overwrite.
  int64_t Reserve(int64_t bytes);

  const CudaDevice& device_;
  Kernel<CopyWordsArgs> copy_words_;
  std::shared_ptr<std::byte> pinned_;
  Buffer mirror_;  // On the device. The queue's order protects it.
  std::shared_ptr<Downloads> downloads_;
  std::unique_ptr<Queue> queue_;  // Ends before the memory that it uses.
  // Each follows the last copy of its segment.
  std::array<std::shared_ptr<Event>, kSegments> fences_;
  int segment_ = 0;
  int64_t used_ = 0;  // Of that segment.

  bool repeating_ = false;
  Replayer replayer_;
  std::vector<std::byte> block_;
  std::vector<std::span<const std::byte>> block_lists_;

  bool busy_ = false;  // Whether work has been queued since the last wait.
  bool lent_ = false;  // Whether others can queue work unseen.
  absl::Status status_;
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

#endif  // AMOEBA_KERNELS_CUDA_RUNTIME_LAUNCHER_H_
