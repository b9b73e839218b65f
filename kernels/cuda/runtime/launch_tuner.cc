#include "kernels/cuda/runtime/launch_tuner.h"

#include <glog/logging.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "base/file.h"
#include "base/output_file.h"
#include "base/user_cache.h"

namespace amoeba::cuda {
namespace {

// A file is this word, and then a line of "WORK VARIANT" for each choice. Raise
// the number when a change to the kernels or their variants outdates choices.
constexpr std::string_view kVersion = "amoeba-launch-shapes-1";
constexpr int64_t kMaxFileBytes = 4 << 20;

// The first round also warms the caches and raises the clocks.
constexpr int kRounds = 2;
// Timings are noisy, so the guess stays unless another is clearly faster.
constexpr double kGuessAdvantage = 0.95;

using Choices = std::map<std::string, int>;

Choices Read(const std::filesystem::path& file) {
  std::istringstream text(ReadFile(file, kMaxFileBytes).value_or(""));
  Choices choices;
  std::string word;
  if (!(text >> word) || word != kVersion) return choices;
  for (int variant = 0; text >> word >> variant;) choices[word] = variant;
  return choices;
}

bool Write(const std::filesystem::path& file, const Choices& choices) {
  std::error_code ignored;  // What matters shows when the file is written.
  std::filesystem::create_directories(file.parent_path(), ignored);
  std::string text = absl::StrCat(kVersion, "\n");
  for (const auto& [work, variant] : choices) {
    absl::StrAppend(&text, work, " ", variant, "\n");
  }
  return ReplaceFile(file, text).ok();
}

int Fastest(int variants, const std::function<double(int)>& seconds) {
  std::vector<double> times(variants);
  for (int round = 0; round < kRounds; ++round) {
    for (int i = 0; i < variants; ++i) {
      const double time = seconds(i);
      times[i] = round == 0 ? time : std::min(times[i], time);
    }
  }
  times[0] *= kGuessAdvantage;
  return static_cast<int>(std::ranges::min_element(times) - times.begin());
}

class TimingTuner final : public LaunchTuner {
 public:
  explicit TimingTuner(std::filesystem::path file)
      : file_(std::move(file)), choices_(Read(file_)) {}

  std::optional<int> Known(const std::string& work, int variants) override {
    if (variants == 1) return 0;
    const absl::MutexLock lock(mutex_);
    const auto known = choices_.find(work);
    if (known == choices_.end() || known->second < 0 ||
        known->second >= variants)
      return std::nullopt;
    return known->second;
  }

  int Choose(const std::string& work, int variants,
             const std::function<double(int)>& seconds) override {
    if (const std::optional<int> known = Known(work, variants)) return *known;
    // Timing waits for the device, which may be waiting for another thread.
    const int fastest = Fastest(variants, seconds);
    const absl::MutexLock lock(mutex_);
    choices_[work] = fastest;
    Save();
    return fastest;
  }

 private:
  void Save() {
    if (!writable_) return;
    choices_.merge(Read(file_));  // What other processes have found since.
    writable_ = Write(file_, choices_);
    LOG_IF(WARNING, !writable_)
        << "Cannot write " << file_ << ", so the GPU's kernels will be tuned "
        << "again at the next start. AMOEBA_CACHE can name another folder.";
  }

  const std::filesystem::path file_;
  absl::Mutex mutex_;
  Choices choices_;
  bool writable_ = true;
};

}  // namespace

std::unique_ptr<LaunchTuner> MakeTimingTuner(std::filesystem::path file) {
  return std::make_unique<TimingTuner>(std::move(file));
}

std::filesystem::path TuningFileOf(const CudaDevice& device) {
  const std::filesystem::path cache = UserCacheFolder();
  // A part of a partitioned device has the name of the whole.
  std::string name = absl::StrCat(device.name, "-", device.multiprocessors);
  std::ranges::replace_if(
      name, [](char c) { return !absl::ascii_isalnum(c); }, '-');
  return cache / "tuning" / name;
}

}  // namespace amoeba::cuda
