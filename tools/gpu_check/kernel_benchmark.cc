// Times copies, products and attention at the sizes of Qwen3-30B-A3B. Prints a
// line of JSON for each: its name, seconds, bytes moved and operations.
//
// Usage: kernel_benchmark cuda|cpu

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <functional>
#include <iostream>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "kernels/testing/random_weights.h"
#include "tests/named_backend.h"
#include "tools/gpu_check/vendor.h"

namespace amoeba {
namespace {

constexpr int kHidden = 2048;
constexpr int kExpertWidth = 768;
constexpr int kActiveExperts = 8;
constexpr int kHeads = 32;
constexpr int kKvHeads = 4;
constexpr int kHeadDim = 128;
constexpr int kQueryCols = kHeads * kHeadDim;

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
        pool_(backend.Allocate(scale.pool_bytes).value()),
        pinned_(backend.AllocatePinned(scale.pool_bytes / 2).value()) {
    std::memset(pinned_.get(), 1, scale.pool_bytes / 2);
    x_ = RandomFloats(scale.prefill_rows, kQueryCols);
    out_ = RandomFloats(scale.prefill_rows * kActiveExperts, kHidden);
  }

  void Copies() {
    const int64_t bytes = scale_.pool_bytes / 2;
    Time("host to device", bytes, 0, 1, [&](int) {
      stream_.UploadPinned({pinned_.get(), static_cast<size_t>(bytes)},
                           pool_.get());
    });
    Time("memory", 2 * bytes, 0, 1, [&](int) {
      if (vendor_ == nullptr) {
        std::memcpy(pool_.get() + bytes, pool_.get(), bytes);
      } else {
        vendor_->Copy(pool_.get(), pool_.get() + bytes, bytes);
      }
    });
  }

  void Dense(WeightType type) {
    const std::vector<Matrix> copies = FillPool({{type, kQueryCols, kHidden}});
    const MatrixShape& shape = copies[0].shape;
    for (const int rows : {1, 4, scale_.prefill_rows}) {
      const Tensor<float> out = out_.As(rows, shape.rows);
      const auto time = [&](std::string_view whose, const auto& multiply) {
        Time(absl::StrFormat("%s %s 4096x2048, %d rows", whose,
                             FormatOf(type).name, rows),
             shape.file_bytes(), 2 * out.size() * shape.cols, scale_.runs,
             [&](int run) { multiply(copies[run % copies.size()]); });
      };
      time("dense", [&](const Matrix& weights) {
        stream_.MatMul(x_.As(rows, kHidden),
                       std::array{Projection{weights, out}});
      });
      if (type != WeightType::kBF16 || vendor_ == nullptr) continue;
      // Random values serve in any layout, and as inputs too.
      time("cuBLAS", [&](const Matrix& weights) {
        vendor_->MatMul(copies[0].data, weights, out);
      });
    }
  }

  void Experts(WeightType type) {
    const MatrixShape up = {type, kExpertWidth, kHidden};
    const std::vector<Matrix> matrices =
        FillPool({up, up, {type, kHidden, kExpertWidth}});
    for (const int rows : {1, 4, scale_.prefill_rows}) {
      // The rows choose the experts evenly.
      const int choices = rows * kActiveExperts;
      const int experts = std::min(choices, scale_.experts);
      std::vector<std::vector<int32_t>> in_rows(experts);
      std::vector<std::vector<int32_t>> out_rows(experts);
      for (int i = 0; i < choices; ++i) {
        in_rows[i % experts].push_back(i / kActiveExperts);
        out_rows[i % experts].push_back(i);
      }
      std::vector<ExpertGroup> groups(experts);
      Time(absl::StrFormat("%d experts %s 768x2048, %d rows", experts,
                           FormatOf(type).name, rows),
           up.file_bytes() * 3 * experts,
           int64_t{6} * choices * kExpertWidth * kHidden, scale_.runs,
           [&](int run) {
             for (int i = 0; i < experts; ++i) {
               const Matrix* own =
                   &matrices[size_t{3} * (run * experts + i) % matrices.size()];
               groups[i] = {
                   {own[0], own[1], own[2]}, in_rows[i], out_rows[i], {}};
             }
             stream_.RunExperts({}, x_.As(rows, kHidden), groups,
                                out_.As(choices, kHidden));
           });
    }
  }

  void Attention() {
    // Small halves are finite keys and values in any layout.
    const int64_t page_bytes = KvPageBytes(kKvHeads, kHeadDim);
    std::vector<int32_t> pages(scale_.context / kPageTokens);
    std::iota(pages.begin(), pages.end(), 0);
    const int64_t bytes = page_bytes * std::ssize(pages);
    const size_t layers =
        FillPool({{WeightType::kF16, scale_.context,
                   static_cast<int>(page_bytes / kPageTokens / 2)}})
            .size();
    for (const int rows : {1, scale_.prefill_rows}) {
      const std::array batch = {
          SequenceRows{0, rows, scale_.context - rows, pages}};
      const int64_t mean_keys = scale_.context - rows / 2;
      Time(absl::StrFormat("attention over %d keys, %d rows", scale_.context,
                           rows),
           bytes, 4 * mean_keys * rows * kQueryCols, scale_.runs, [&](int run) {
             const KvPages kv = {pool_.get() + run % layers * bytes, page_bytes,
                                 kKvHeads, kHeadDim};
             stream_.Attend({.score_scale = 0.1f}, x_.As(rows, kQueryCols),
                            batch, kv, out_.As(rows, kQueryCols));
           });
    }
  }

 private:
  Tensor<float> RandomFloats(int rows, int cols) {
    const auto values =
        RandomWeights({WeightType::kF32, rows, cols}, 1, random_);
    std::byte* data =
        buffers_.emplace_back(backend_.Allocate(std::ssize(values)).value())
            .get();
    stream_.Upload(values, data);
    return {reinterpret_cast<float*>(data), rows, cols};
  }

  // Fills the pool with as many runs of random matrices of `shapes` as fit.
  std::vector<Matrix> FillPool(const std::vector<MatrixShape>& shapes) {
    std::vector<std::byte> packed;
    std::vector<size_t> offsets;
    for (const MatrixShape& shape : shapes) {
      offsets.push_back(packed.size());
      packed.resize(packed.size() + shape.packed_bytes());
      backend_.PackWeights(shape, RandomWeights(shape, 0.02f, random_).data(),
                           &packed[offsets.back()]);
    }
    std::vector<Matrix> matrices;
    for (int64_t start = 0; start + std::ssize(packed) <= scale_.pool_bytes;
         start += std::ssize(packed)) {
      stream_.Upload(packed, pool_.get() + start);
      for (size_t i = 0; i < shapes.size(); ++i) {
        matrices.push_back({shapes[i], pool_.get() + start + offsets[i]});
      }
    }
    return matrices;
  }

  // Prints the median time of a run, among others that are queued without a
  // pause. It includes the host's time to launch them, where that is longer.
  void Time(const std::string& name, int64_t bytes, int64_t operations,
            int runs, const std::function<void(int)>& run) {
    using Clock = std::chrono::steady_clock;
    int count = 0;
    run(count++);  // Tunes it.
    std::vector<double> times;
    while (std::ssize(times) < scale_.timings) {
      CHECK_EQ(stream_.Synchronize(), absl::OkStatus());
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < runs; ++i) run(count++);
      CHECK_EQ(stream_.Synchronize(), absl::OkStatus());
      times.push_back(
          std::chrono::duration<double>(Clock::now() - start).count() / runs);
    }
    std::ranges::sort(times);
    std::cout
        << absl::StreamFormat(
               R"({"name": "%s", "seconds": %g, "bytes": %d, "operations": %d})",
               name, times[times.size() / 2], bytes, operations)
        << '\n'
        << std::flush;
  }

  Backend& backend_;
  Stream& stream_;
  const Vendor* vendor_;
  const Scale scale_;
  std::mt19937 random_{1};
  Buffer pool_;
  Buffer pinned_;
  std::vector<Buffer> buffers_;
  Tensor<float> x_;
  Tensor<float> out_;
};

absl::Status Run(std::string_view device) {
  const std::unique_ptr<Backend> backend = NamedBackend(device);
  const bool on_gpu = backend->device_memory().has_value();
  const Scale& scale = on_gpu ? kGpuScale : kCpuScale;
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<Stream> stream,
      backend->CreateStream({.rows = scale.prefill_rows,
                             .cols = kQueryCols,
                             .expert_rows = scale.prefill_rows * kActiveExperts,
                             .expert_width = kExpertWidth,
                             .head_dim = kHeadDim}));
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
