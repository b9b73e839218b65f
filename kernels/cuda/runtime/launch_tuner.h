#ifndef AMOEBA_KERNELS_CUDA_RUNTIME_LAUNCH_TUNER_H_
#define AMOEBA_KERNELS_CUDA_RUNTIME_LAUNCH_TUNER_H_

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "kernels/cuda/backend.h"

namespace amoeba::cuda {

// Chooses among variants of a launch that give the same bits, so that no choice
// can change a result. Safe to use from any thread.
class LaunchTuner {
 public:
  virtual ~LaunchTuner() = default;

  // What `Choose` would return, if it needs no timing.
  virtual std::optional<int> Known(const std::string& work, int variants) = 0;

  // One of `variants`, of which the first is the caller's guess. `work` has no
  // white space. `seconds` runs a variant and returns the time that it took.
  virtual int Choose(const std::string& work, int variants,
                     const std::function<double(int)>& seconds) = 0;
};

// Times the variants when it first meets some work, and keeps its choices in
// `file`, which processes may share. If that is damaged or cannot be written,
// the next process times them again.
std::unique_ptr<LaunchTuner> MakeTimingTuner(std::filesystem::path file);

// The file for devices like this one, under the user's cache folder.
std::filesystem::path TuningFileOf(const CudaDevice& device);

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_RUNTIME_LAUNCH_TUNER_H_
