// What the tests of the cache's tiers share.
#ifndef AMOEBA_CACHE_TIERS_CACHE_HARNESS_H_
#define AMOEBA_CACHE_TIERS_CACHE_HARNESS_H_

#include <gtest/gtest.h>

#include <cerrno>
#include <deque>
#include <numeric>

#include "absl/time/clock.h"
#include "cache/testing/fake_checkpoint.h"
#include "cache/tiers/device_cache.h"
#include "cache/tiers/expert_cache.h"
#include "kernels/reference/backend.h"
#include "kernels/testing/deferred_backend.h"

namespace amoeba::cache_test {

inline constexpr int kLayers = 3;
inline constexpr int kExperts = 12;
inline constexpr MatrixShape kShape = {WeightType::kQ5_0, 33, 96};
inline constexpr int64_t kExpertBytes = 3 * 33 * 66;

inline bool Eventually(absl::FunctionRef<bool()> condition) {
  const absl::Time deadline = absl::Now() + absl::Seconds(20);
  while (!condition() && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(1));
  }
  return condition();
}

inline std::vector<int> FirstExperts(int count) {
  std::vector<int> experts(count);
  std::iota(experts.begin(), experts.end(), 0);
  return experts;
}

// Rank 0 owns `count` experts of each layer, from `first`.
inline Placement Owning(int first, int count) {
  std::vector<int32_t> owners(kExperts, 1);
  std::fill_n(owners.begin() + first, count, 0);
  return {.owners = {kLayers, owners}};
}

// A cache whose waves copy their experts out through a stream, as late as the
// back end likes, so that a slot that is reused too early shows.
class Harness {
 public:
  explicit Harness(const ExpertCache::Options& options,
                   std::unique_ptr<Backend> backend = MakeReferenceBackend(),
                   int device_slots = 0)
      : backend_(std::move(backend)) {
    WeightReader::Options reader_options;
    reader_options.system_calls.pread = [this](auto... arguments) -> ssize_t {
      if (before_read()) return pread(arguments...);
      errno = EIO;
      return -1;
    };
    reader_ = WeightReader::Open(checkpoint.spec(), reader_options).value();
    cache = ExpertCache::Create(checkpoint.spec(), *reader_, *backend_, options)
                .value();
    if (device_slots == 0) return;
    cache = DeviceCache::Create(checkpoint.spec(), std::move(cache), *backend_,
                                *stream_, device_slots)
                .value();
  }

  void Request(int layer, const std::vector<int>& experts) {
    layer_ = layer;
    std::vector<ExpertDemand> demands;
    for (const int expert : experts) demands.push_back({expert, 1});
    cache->Request(layer, demands);
  }

  // Returns the experts in the order that they ran.
  absl::StatusOr<std::vector<int>> Run() {
    std::vector<int> order;
    absl::Status status =
        cache->Run([&](std::span<const ReadyExpert> wave)
                       -> absl::StatusOr<std::shared_ptr<Event>> {
          if (!before_wave(wave)) return absl::AbortedError("wave refused");
          for (const auto& [expert, weights] : wave) {
            order.push_back(expert);
            const ExpertSpec& spec = checkpoint.expert(layer_, expert);
            Copy(spec.gate, weights.gate);
            Copy(spec.up, weights.up);
            Copy(spec.down, weights.down);
          }
          return stream_->Record();
        });
    if (!status.ok()) return status;
    return order;
  }

  std::vector<int> Use(int layer, const std::vector<int>& experts) {
    Request(layer, experts);
    return Run().value();
  }

  void ExpectRightWeightsAndNoLease() {
    cache->Quiesce();
    EXPECT_EQ(cache->stats().leased, 0);
    for (const auto& [weights, bytes] : copies_) {
      ASSERT_TRUE(checkpoint.Matches(weights, bytes.data()));
    }
  }

  const FakeCheckpoint checkpoint{kLayers, kExperts, kShape};
  // Each returns false to inject a failure.
  std::function<bool()> before_read = [] { return true; };
  std::function<bool(std::span<const ReadyExpert>)> before_wave = [](auto) {
    return true;
  };

 private:
  void Copy(const WeightRef& weights, const Matrix& matrix) {
    EXPECT_EQ(matrix.shape, weights.shape);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(matrix.data) % 64, 0u);
    stream_->Download(
        matrix.data, copies_.emplace_back(weights, kShape.file_bytes()).second);
  }

  std::deque<std::pair<WeightRef, std::vector<std::byte>>> copies_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Stream> stream_ = backend_->CreateStream({}).value();
  std::unique_ptr<WeightReader> reader_;
  int layer_ = 0;

 public:
  std::unique_ptr<ExpertCache> cache;  // Last, since it uses the rest.
};

// With a device's slots in front of the host's.
inline Harness OnDevice(int device_slots, const ExpertCache::Options& host,
                        int seed) {
  return Harness(host, MakeDeferredDevice(MakeReferenceBackend(), seed),
                 device_slots);
}

}  // namespace amoeba::cache_test

#endif  // AMOEBA_CACHE_TIERS_CACHE_HARNESS_H_
