#include "worker/plan/disk_probe.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <memory>
#include <numeric>
#include <random>
#include <span>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "cache/io/weight_reader.h"
#include "cache/policy/expert_sizes.h"
#include "cache/tiers/expert_cache.h"

namespace amoeba {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr auto kTimePerRate = std::chrono::milliseconds(300);
constexpr int64_t kCacheBytes = 48 << 20;
// Twice what the cache holds.
constexpr int kStandInExperts = 32;
constexpr MatrixShape kStandInShape = {WeightType::kBF16, 512, 1024};

// All experts, layer by layer, in an order that no disk can read ahead of. It
// differs between runs, since a cache below the disk would remember it.
std::vector<ExpertId> Scattered(const ModelSpec& spec) {
  std::vector<ExpertId> ids;
  std::mt19937 random(std::random_device{}());
  std::vector<int32_t> layers(spec.layers.size());
  std::iota(layers.begin(), layers.end(), 0);
  std::ranges::shuffle(layers, random);
  for (const int32_t layer : layers) {
    const auto count = std::ssize(spec.layers[layer].ffn.experts);
    for (int32_t i = 0; i < count; ++i) ids.push_back({layer, i});
    std::shuffle(ids.end() - count, ids.end(), random);
  }
  return ids;
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Goes round a list of experts, so that a smaller cache keeps missing.
class Demander {
 public:
  Demander(std::vector<ExpertId> order, int hidden, ExpertCache& cache,
           Stream& stream)
      : order_(std::move(order)),
        cache_(cache),
        stream_(stream),
        in_(hidden, 1.0f),
        out_(hidden) {}

  // Waits for the next `count` experts, or for the rest of their layer. With
  // `use`, it runs each for one row.
  absl::Status Load(int count, bool use) {
    std::vector<ExpertDemand> demands;
    const int layer = order_[next_].layer;
    do {
      demands.push_back({order_[next_].expert, 1});
      next_ = (next_ + 1) % order_.size();
    } while (std::ssize(demands) < count && next_ > 0 &&
             order_[next_].layer == layer);
    cache_.Request(layer, demands);
    return cache_.Run([&](std::span<const ReadyExpert> wave) {
      if (use) Use(wave);
      return stream_.Record();
    });
  }

  // Returns the bytes that it read.
  absl::StatusOr<double> KeepLoading(int count, bool use) {
    const int64_t before = cache_.stats().bytes_read;
    const Clock::time_point end = Clock::now() + kTimePerRate;
    while (Clock::now() < end || cache_.stats().bytes_read == before) {
      ABSL_RETURN_IF_ERROR(Load(count, use));
    }
    return static_cast<double>(cache_.stats().bytes_read - before);
  }

  double seconds_in_use() const { return seconds_in_use_; }

 private:
  void Use(std::span<const ReadyExpert> wave) {
    const Clock::time_point start = Clock::now();
    const auto hidden = static_cast<int>(in_.size());
    const int32_t row = 0;
    for (const ReadyExpert& expert : wave) {
      const ExpertGroup group = {expert.weights, {&row, 1}, {&row, 1}};
      stream_.RunExperts({}, {in_.data(), 1, hidden}, {&group, 1},
                         {out_.data(), 1, hidden});
    }
    seconds_in_use_ += SecondsSince(start);
  }

  const std::vector<ExpertId> order_;
  ExpertCache& cache_;
  Stream& stream_;
  const std::vector<float> in_;
  std::vector<float> out_;
  size_t next_ = 0;
  double seconds_in_use_ = 0;
};

// Keeps all of a back end's threads computing within their caches.
class Busywork {
 public:
  static constexpr MatrixShape kShape = {WeightType::kQ8_0, 1024, 1024};
  static constexpr OpLimits kLimits = {.rows = 64, .cols = kShape.cols};

  Busywork(Buffer weights, std::unique_ptr<Stream> stream)
      : weights_(std::move(weights)), stream_(std::move(stream)) {
    std::fill_n(weights_.get(), kShape.packed_bytes(), std::byte{0});
  }

  // Products a second, until `end`.
  double Rate(Clock::time_point end) {
    const Projection product = {{kShape, weights_.get()},
                                {out_.data(), kLimits.rows, kShape.rows}};
    const Clock::time_point start = Clock::now();
    int count = 0;
    for (; count == 0 || Clock::now() < end; ++count) {
      stream_->MatMul({in_.data(), kLimits.rows, kShape.cols}, {&product, 1});
    }
    return count / SecondsSince(start);
  }

 private:
  const Buffer weights_;
  const std::unique_ptr<Stream> stream_;
  const std::vector<float> in_ = std::vector(kLimits.rows * kShape.cols, 1.0f);
  std::vector<float> out_ = in_;
};

OpLimits OneRow(const ModelSpec& spec) {
  return {.rows = 1,
          .cols = spec.hidden,
          .expert_rows = 1,
          .expert_width = WidestExpert(spec)};
}

absl::StatusOr<DiskRates> LoadExperts(const ModelSpec& spec, Backend& backend,
                                      int readers, int64_t burst_bytes) {
  std::vector<ExpertId> ids = Scattered(spec);
  const int64_t slot_bytes = ExpertCache::SlotBytes(spec);
  const auto experts_in = [&](int64_t bytes) {
    return static_cast<int>(
        std::max<int64_t>(1, std::min((bytes + slot_bytes / 2) / slot_bytes,
                                      int64_t{std::ssize(ids)} / 2)));
  };
  // A second slot is filled while the first is handed over.
  const int slots = experts_in(std::max(kCacheBytes, 2 * slot_bytes));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<WeightReader> reader,
                        WeightReader::Open(spec, {.direct = true}));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream,
                        backend.CreateStream(OneRow(spec)));
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<ExpertCache> cache,
      ExpertCache::Create(spec, *reader, backend,
                          {.slots = slots, .reader_threads = readers}));
  Demander demander(std::move(ids), spec.hidden, *cache, *stream);
  // Makes the slots resident.
  ABSL_RETURN_IF_ERROR(demander.Load(slots, /*use=*/false));

  ABSL_ASSIGN_OR_RETURN(Buffer weights,
                        backend.Allocate(Busywork::kShape.packed_bytes()));
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> busy_stream,
                        backend.CreateStream(Busywork::kLimits));
  Busywork busywork(std::move(weights), std::move(busy_stream));
  const double alone_before = busywork.Rate(Clock::now() + kTimePerRate / 4);

  DiskRates rates;
  absl::StatusOr<double> bytes;
  Clock::time_point start = Clock::now();
  std::jthread loader(
      [&] { bytes = demander.KeepLoading(2 * slots, /*use=*/false); });
  const double disturbed = busywork.Rate(start + kTimePerRate);
  loader.join();
  ABSL_RETURN_IF_ERROR(bytes.status());
  rates.queued = *bytes / SecondsSince(start);
  const double alone =
      std::max(alone_before, busywork.Rate(Clock::now() + kTimePerRate / 4));
  const double lost_share = std::max(0.0, 1 - disturbed / alone);

  start = Clock::now();
  ABSL_ASSIGN_OR_RETURN(
      const double used,
      demander.KeepLoading(experts_in(burst_bytes), /*use=*/true));
  rates.bursts = used / SecondsSince(start);
  rates.per_lost_second =
      1 / (lost_share / rates.queued + demander.seconds_in_use() / used);
  return rates;
}

}  // namespace

absl::StatusOr<DiskRates> ProbeDisk(const ModelSpec& spec, Backend& backend,
                                    int readers, int64_t burst_bytes) {
  if (!spec.files.empty()) {
    return LoadExperts(spec, backend, readers, burst_bytes);
  }
  std::error_code error;
  const fs::path program = fs::read_symlink("/proc/self/exe", error);
  const auto bytes = static_cast<int64_t>(fs::file_size(program, error));
  const int64_t matrices = bytes / kStandInShape.file_bytes();
  if (error || matrices == 0) {
    return absl::FailedPreconditionError("there is no file to read");
  }
  ModelSpec stand_in = {.files = {program.string()},
                        .hidden = kStandInShape.cols};
  std::vector<ExpertSpec>& experts = stand_in.layers.emplace_back().ffn.experts;
  experts.resize(kStandInExperts);
  for (int64_t next = 0; ExpertSpec& expert : experts) {
    for (WeightRef* weights : {&expert.gate, &expert.up, &expert.down}) {
      *weights = {.offset = next++ % matrices * kStandInShape.file_bytes(),
                  .shape = kStandInShape};
    }
    std::swap(expert.down.shape.rows, expert.down.shape.cols);
  }
  return LoadExperts(stand_in, backend, readers, burst_bytes);
}

}  // namespace amoeba
