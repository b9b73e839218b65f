#include "kernels/testing/deferred_backend.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "kernels/reference/backend.h"

namespace amoeba {
namespace {

constexpr int kSeeds = 60;

// Two streams and some single floats.
class Device {
 public:
  explicit Device(uint64_t seed)
      : backend_(MakeDeferredBackend(MakeReferenceBackend(), seed)),
        a_(backend_->CreateStream({}).value()),
        b_(backend_->CreateStream({}).value()) {}

  Backend& backend() { return *backend_; }
  Stream& a() { return *a_; }
  Stream& b() { return *b_; }

  Tensor<float> Fresh() {
    buffers_.push_back(backend_->Allocate(sizeof(float)).value());
    return {reinterpret_cast<float*>(buffers_.back().get()), 1, 1};
  }
  Tensor<float> Holding(float value) {
    const Tensor<float> tensor = Fresh();
    *tensor.data = value;
    return tensor;
  }
  void FreeLast() { buffers_.pop_back(); }

 private:
  std::unique_ptr<Backend> backend_;
  std::vector<Buffer> buffers_;
  std::unique_ptr<Stream> a_;
  std::unique_ptr<Stream> b_;
};

float Read(Stream& stream, Tensor<float> tensor) {
  float value = 0;
  stream.Download(tensor.data, std::as_writable_bytes(std::span(&value, 1)));
  EXPECT_TRUE(stream.Synchronize().ok());
  return value;
}

// `program` says whether it got the right answer, and waits only if told to.
// The bug must show for some seeds, and hide for others, as on a real device.
void ExpectOnlyWaitingIsSafe(bool (*program)(Device& device, bool wait)) {
  int caught = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    Device careful(seed);
    EXPECT_TRUE(program(careful, true)) << "seed " << seed;
    Device careless(seed);
    caught += program(careless, false) ? 0 : 1;
  }
  EXPECT_GE(caught, kSeeds / 3);
  EXPECT_LT(caught, kSeeds);
}

TEST(DeferredBackendTest, FindsAMissingWaitBetweenStreams) {
  ExpectOnlyWaitingIsSafe([](Device& device, bool wait) {
    const Tensor<float> x = device.Holding(1);
    device.a().AddScaled(device.Holding(2), 1, x);
    if (wait) device.b().Wait(device.a().Record());
    return Read(device.b(), x) == 3;
  });
}

TEST(DeferredBackendTest, FindsADownloadThatIsReadTooEarly) {
  ExpectOnlyWaitingIsSafe([](Device& device, bool wait) {
    float value = 5;  // Right by luck, unless it is poisoned.
    device.a().Download(device.Holding(5).data,
                        std::as_writable_bytes(std::span(&value, 1)));
    if (wait) device.a().Record()->Synchronize();
    const bool right = value == 5;
    EXPECT_TRUE(device.a().Synchronize().ok());
    return right;
  });
}

TEST(DeferredBackendTest, FindsASlotThatIsReusedTooEarly) {
  ExpectOnlyWaitingIsSafe([](Device& device, bool wait) {
    const Tensor<float> slot = device.Holding(2);
    const Tensor<float> sum = device.Holding(0);
    device.a().AddScaled(slot, 1, sum);
    const std::shared_ptr<Event> used = device.a().Record();
    while (wait && !used->Done()) continue;
    const float next = 7;
    device.backend().PackWeights({WeightType::kF32, 1, 1},
                                 reinterpret_cast<const std::byte*>(&next),
                                 reinterpret_cast<std::byte*>(slot.data));
    return Read(device.a(), sum) == 2;
  });
}

TEST(DeferredBackendTest, FindsMemoryThatIsFreedTooEarly) {
  ExpectOnlyWaitingIsSafe([](Device& device, bool wait) {
    const Tensor<float> sum = device.Holding(0);
    device.a().AddScaled(device.Holding(2), 1, sum);
    if (wait) device.a().Record()->Synchronize();
    device.FreeLast();
    return Read(device.a(), sum) == 2;
  });
}

TEST(DeferredBackendTest, FreshMemoryIsNaN) {
  Device device(0);
  EXPECT_TRUE(std::isnan(Read(device.a(), device.Fresh())));
}

TEST(DeferredBackendTest, AnEventForcesOnlyWhatCameBeforeIt) {
  Device device(0);
  const Tensor<float> x = device.Holding(0);
  device.a().AddScaled(device.Holding(1), 1, x);
  const std::shared_ptr<Event> event = device.a().Record();
  device.a().AddScaled(device.Holding(10), 1, x);
  event->Synchronize();
  EXPECT_EQ(*x.data, 1);
}

TEST(DeferredBackendTest, StreamsThatWaitForEachOtherTakeTurns) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    Device device(seed);
    const Tensor<float> x = device.Holding(0);
    const Tensor<float> one = device.Holding(1);
    for (int round = 0; round < 10; ++round) {
      device.a().AddScaled(one, 1, x);
      device.b().Wait(device.a().Record());
      device.b().AddScaled(x, 1, x);
      device.a().Wait(device.b().Record());
    }
    EXPECT_EQ(Read(device.a(), x), 2046) << "seed " << seed;
  }
}

TEST(DeferredBackendTest, CopiesSpansWithinSpans) {
  Device device(0);
  const auto stream = device.backend().CreateStream({2, 1, 1, 1}).value();
  const Matrix one = {{WeightType::kF32, 1, 1},
                      reinterpret_cast<std::byte*>(device.Holding(1).data)};
  std::vector<float> x = {100, 0};
  std::vector<float> out = {-1, -1};
  int32_t row = 0;
  ExpertGroup group = {{one, one, one}, {&row, 1}, {&row, 1}};
  stream->RunExperts({}, {x.data(), 2, 1}, {&group, 1}, {out.data(), 2, 1});
  row = 1;
  group = {};
  ASSERT_TRUE(stream->Synchronize().ok());
  EXPECT_EQ(out, (std::vector<float>{100 * 100, -1}));
}

TEST(DeferredDeviceTest, KeepsItsMemoryAndTheHostsApart) {
  const auto device = MakeDeferredDevice(MakeReferenceBackend(), 0, 100);
  const Buffer memory = device->Allocate(60).value();
  EXPECT_TRUE(absl::IsResourceExhausted(device->Allocate(41).status()));
  const auto stream = device->CreateStream({}).value();
  std::vector<float> host = {1};
  const auto bytes = std::as_bytes(std::span(host));
  stream->Upload(bytes, memory.get());
  EXPECT_EQ(Read(*stream, {reinterpret_cast<float*>(memory.get()), 1, 1}), 1);

  EXPECT_DEATH(*memory = std::byte{0}, "");
  EXPECT_DEATH(stream->UploadPinned(bytes, memory.get()), "not pinned");
  const Tensor<float> x = {host.data(), 1, 1};
  EXPECT_DEATH(stream->AddScaled(x, 1, x), "not the device's");
}

}  // namespace
}  // namespace amoeba
