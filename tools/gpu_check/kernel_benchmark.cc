// Times copies, products and attention at the sizes of Qwen3-30B-A3B. Prints a
// line of JSON for each: its name, seconds, bytes moved and operations.
//
// Usage: kernel_benchmark cuda|cpu

#include <glog/logging.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "kernels/testing/workbench.h"
#include "tests/programs/named_backend.h"
#include "tools/gpu_check/vendor.h"

namespace amoeba {
namespace {

struct Scale {
  // Successive runs walk through this much memory, so that no cache holds it.
  int64_t pool_bytes;
  int experts;
  int prefill_rows;
  int context;
  int runs;  // Of one timing.
  int timings;
};
constexpr Scale kGpuScale = {int64_t{1280} << 20, 128, 512, 8192, 100, 5};
// Only enough to show that the program works.
constexpr Scale kCpuScale = {80 << 20, 8, 8, 64, 1, 1};

class Benchmark {
 public:
  // `vendor` is null on a CPU.
  Benchmark(Backend& backend, Stream& stream, const Vendor* vendor,
            const Scale& scale)
      : backend_(backend),
        stream_(stream),
        vendor_(vendor),
        scale_(scale),
        bench_(backend, stream, scale.prefill_rows, scale.pool_bytes) {}

  void Copies() {
    const int64_t bytes = scale_.pool_bytes / 2;
    const Buffer pinned = backend_.AllocatePinned(bytes).value();
    const Buffer from = backend_.Allocate(bytes).value();
    const Buffer to = backend_.Allocate(bytes).value();
    std::memset(pinned.get(), 1, bytes);
    const auto upload = [&] {
      stream_.UploadPinned({pinned.get(), static_cast<size_t>(bytes)},
                           from.get());
    };
    Time("host to device", {.bytes = bytes, .queue = upload}, 1);
    const auto copy = [&] {
      if (vendor_ == nullptr) {
        std::memcpy(to.get(), from.get(), bytes);
      } else {
        vendor_->Copy(from.get(), to.get(), bytes);
      }
    };
    Time("memory", {.bytes = 2 * bytes, .queue = copy}, 1);
  }

  void Dense(WeightType type) {
    for (const int rows : {1, 4, scale_.prefill_rows}) {
      const std::string name =
          absl::StrFormat(" %s 4096x2048, %d rows", FormatOf(type).name, rows);
      Time("dense" + name, bench_.Product(type, rows), scale_.runs);
      if (type != WeightType::kBF16 || vendor_ == nullptr) continue;
      // Random values serve in any layout, and as inputs too.
      const std::byte* x = nullptr;
      const auto multiply = [&](const Matrix& weights, Tensor<float> out) {
        if (x == nullptr) x = weights.data;
        vendor_->MatMul(x, weights, out);
      };
      Time("cuBLAS" + name, bench_.Product(type, rows, multiply), scale_.runs);
    }
  }

  void Experts(WeightType type) {
    for (const int rows : {1, 4, scale_.prefill_rows}) {
      const int experts =
          std::min(rows * Workbench::kActiveExperts, scale_.experts);
      Time(absl::StrFormat("%d experts %s 768x2048, %d rows", experts,
                           FormatOf(type).name, rows),
           bench_.Experts(type, rows, experts), scale_.runs);
    }
  }

  void Attention() {
    for (const int rows : {1, scale_.prefill_rows}) {
      Time(absl::StrFormat("attention over %d keys, %d rows", scale_.context,
                           rows),
           bench_.Attention(Workbench::kAttention, scale_.context, rows),
           scale_.runs);
    }
  }

 private:
  // Prints the median time of a run, among others that are queued without a
  // pause. It includes the host's time to launch them, where that is longer.
  void Time(const std::string& name, const Work& work, int runs) {
    using Clock = std::chrono::steady_clock;
    work.queue();
    bench_.Tune();
    std::vector<double> times;
    while (std::ssize(times) < scale_.timings) {
      CHECK_EQ(stream_.Synchronize(), absl::OkStatus());
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < runs; ++i) work.queue();
      CHECK_EQ(stream_.Synchronize(), absl::OkStatus());
      times.push_back(
          std::chrono::duration<double>(Clock::now() - start).count() / runs);
    }
    std::ranges::sort(times);
    std::cout
        << absl::StreamFormat(
               R"({"name": "%s", "seconds": %g, "bytes": %d, "operations": %d})",
               name, times[times.size() / 2], work.bytes,
               2 * work.multiply_adds)
        << '\n'
        << std::flush;
  }

  Backend& backend_;
  Stream& stream_;
  const Vendor* vendor_;
  const Scale scale_;
  Workbench bench_;
};

absl::Status Run(std::string_view device) {
  const std::unique_ptr<Backend> backend = NamedBackend(device);
  const bool on_gpu = backend->device_memory().has_value();
  const Scale& scale = on_gpu ? kGpuScale : kCpuScale;
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<Stream> stream,
      backend->CreateStream(Workbench::Limits(scale.prefill_rows)));
  std::unique_ptr<Vendor> vendor;
  if (on_gpu) {
    ABSL_ASSIGN_OR_RETURN(vendor, Vendor::Load(*stream));
  }
  Benchmark benchmark(*backend, *stream, vendor.get(), scale);
  benchmark.Copies();
  for (const WeightType type :
       {WeightType::kQ4_K, WeightType::kQ8_0, WeightType::kBF16}) {
    benchmark.Experts(type);
    benchmark.Dense(type);
  }
  benchmark.Attention();
  return stream->Synchronize();
}

}  // namespace
}  // namespace amoeba

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2
          ? amoeba::Run(argv[1])
          : absl::InvalidArgumentError("usage: kernel_benchmark cuda|cpu");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
