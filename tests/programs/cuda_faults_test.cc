// What a worker does about a GPU or a driver that lets it down.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <variant>
#include <vector>

#include "cache/tiers/slot_memory.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/emulation/emulated_gpu.h"
#include "kernels/cuda/products/kernels.h"
#include "kernels/testing/test_device.h"
#include "tests/programs/named_backend.h"
#include "worker/check/kernel_check.h"
#include "worker/testing/solo_runner.h"
#include "worker/testing/tiny_model.h"
#include "worker/transport/in_process.h"
#include "worker/worker.h"

namespace amoeba {
namespace {

using cuda::emulation::Probe;
using ::testing::HasSubstr;

template <typename Args>
void* EntryOf(const cuda::Kernel<Args>& kernel) {
  return cuda::AnyKernel(kernel).entry;
}

// Has `change` alter the arguments of each launch of `kernel`.
template <typename Args, typename Change>
void Intercept(Probe& probe, const cuda::Kernel<Args>& kernel, Change change) {
  probe.before_kernel = [=](void* entry, std::span<std::byte> args) {
    if (entry == EntryOf(kernel)) change(*reinterpret_cast<Args*>(args.data()));
  };
}

class GpuWorker : public testing::Test {
 protected:
  Report Load() { return *worker_.Handle(Welcome{}); }

  void JoinAlone() {
    ASSERT_TRUE(std::holds_alternative<Loaded>(Load()));
    worker_.Handle(Regroup{.epoch = 0, .alone = true});
    worker_.Handle(Formation{.epoch = 0, .rank = 0, .addresses = {""}});
    Placement placement;
    for (const LayerSpec& layer : model_.spec().layers)
      placement.owners.emplace_back(layer.ffn.experts.size(), 0);
    worker_.Handle(placement);
  }

  Report Step(int32_t token) {
    SequenceChunk chunk = {.tokens = {token}};
    chunk.pages = {{0}};
    chunk.logit_rows = {{0}};
    return *worker_.Handle(StepPlan{.rank_rows = {1}, .chunks = {chunk}});
  }

  Probe probe_;
  const TinyModel model_{
      {.type = WeightType::kQ8_0, .layers = 2, .uniform = true}};
  const std::unique_ptr<Transport> transport_ =
      InProcessNetwork().MakeTransport(0);
  Worker worker_{
      model_.spec(),
      *transport_,
      {.memory = {.budget_bytes = 512 << 20,
                  .device_budget_bytes = 256 << 20,
                  .max_batch_tokens = 8,
                  .kv_pages = 16},
       .make_backend = [](const std::string&) { return NamedBackend("cuda"); },
       .judge = NamedBackend("cpu")}};
};

TEST_F(GpuWorker, FillsItsDeviceBeforeTheFirstStep) {
  JoinAlone();
  EXPECT_EQ(worker_.heartbeat().cache.resident, 12);
  EXPECT_EQ(std::get<StepResult>(Step(1)).status, absl::OkStatus());
  EXPECT_EQ(worker_.heartbeat().cache.misses, 0);
}

TEST_F(GpuWorker, LeavesAfterAStickyErrorButNotAfterABadStep) {
  JoinAlone();
  EXPECT_FALSE(std::get<StepResult>(Step(-1)).status.ok());
  probe_.failure = absl::InternalError("an illegal memory access");
  EXPECT_EQ(std::get<Failure>(Step(1)).status, probe_.failure);
}

TEST_F(GpuWorker, DoesNotStartWithAWrongKernel) {
  Intercept(probe_, cuda::AttendKernel(8, KvType::kF16),
            [](cuda::AttendArgs& args) { args.score_scale *= 2; });
  EXPECT_THAT(std::get<Failure>(Load()).status.message(),
              HasSubstr("Attend with heads of 8, the GPU gives"));
}

TEST(KernelCheck, PassesEveryKindOfModel) {
  for (const TinyModel::Options& options : std::vector<TinyModel::Options>{
           {.type = WeightType::kQ4_K, .hidden = 256},
           {.kind = TinyModel::Kind::kEncoderDecoder, .type = WeightType::kF16},
           {.kind = TinyModel::Kind::kHybrid,
            .type = WeightType::kBF16,
            .kv_type = KvType::kQ8}}) {
    const TinyModel model(options);
    EXPECT_EQ(
        CheckKernels(model.spec(), *NamedBackend("cuda"), *NamedBackend("cpu")),
        absl::OkStatus());
  }
}

TEST(KernelCheck, NamesTheProductThatIsWrong) {
  const TinyModel model({.type = WeightType::kQ4_0});
  Probe probe;
  Intercept(probe, cuda::RowKernel(cuda::InputForm::kShortBlocks, 1, 1),
            [](cuda::ProductArgs& args) {
              args.activation.kind = Activation::kRelu;
            });
  EXPECT_THAT(
      CheckKernels(model.spec(), *NamedBackend("cuda"), *NamedBackend("cpu"))
          .message(),
      HasSubstr("RunExperts of Q4_0, Q4_0 and Q4_0"));
}

TEST(KernelCheck, TellsACpuThatRoundsOtherwise) {
  const TinyModel model({.type = WeightType::kQ6_K, .hidden = 256});
  const auto stand_in = MakeGpuStandIn(1, false);
  if (!stand_in.ok()) GTEST_SKIP() << stand_in.status();
  EXPECT_EQ(CheckStandIn(model.spec(), *NamedBackend("cuda"), **stand_in),
            absl::OkStatus());
  EXPECT_FALSE(CheckStandIn(model.spec(), *NamedBackend("cuda"),
                            *MakeCpuBackend("avx2", 1).value())
                   .ok());
}

TEST(Pinning, ALargeHostCacheIsPinnedInPiecesAsItFills) {
  const Probe probe;
  const auto backend = NamedBackend("cuda");
  constexpr int64_t kSlotBytes = 3 << 20;
  const auto memory = SlotMemory::Create(*backend, 100'000, kSlotBytes).value();
  for (const int slot : {0, 41, 42, 99'999}) {
    ASSERT_TRUE(memory->Prepare(slot).ok());
    std::fill_n(memory->data(slot), kSlotBytes, std::byte{1});
  }
  EXPECT_GT(probe.counts.largest_pin, 0);
  EXPECT_LE(probe.counts.largest_pin, SlotMemory::kPieceBytes);
}

TEST(Pinning, ARefusalChangesNoResult) {
  const TinyModel model;
  const auto logits = [&](std::optional<int64_t> pin_limit) {
    Probe probe;
    probe.pin_limit = pin_limit;
    SoloRunner runner =
        SoloRunner::Create(model.spec(),
                           {.max_seq_length = 32,
                            .max_batch_tokens = 8,
                            .kv_pages = SoloRunner::PagesEach(model.spec(), 32),
                            .expert_slots = 2,
                            .reader_threads = 1,
                            .host_slots = 5000},
                           NamedBackend("cuda"))
            .value();
    EXPECT_GT(probe.counts.largest_pin, 32 << 20);
    return runner.Run({runner.Chunk(std::array{1, 2, 3}, 0, 3)}).value();
  };
  EXPECT_TRUE(logits(32 << 20) == logits(std::nullopt));
}

TEST(Tuning, WaitsUntilItIsAskedAndThenReadsNoWeightsTwice) {
  TestDevice device(
      cuda::MakeTunedBackend(
          ListCudaDevices()->front(),
          cuda::MakeTimingTuner(std::filesystem::path(testing::TempDir()) /
                                "tuning"))
          .value());
  const Tensor<float> x = device.Random(1, 512);
  const Projection product = {device.RandomMatrix({WeightType::kQ8_0, 16, 512}),
                              device.Blank(1, 16)};
  const Tensor<std::byte> ballast = device.Blank<std::byte>(1, 1 << 20);
  device.Get(x);

  Probe probe;
  std::vector<const std::byte*> read;
  Intercept(probe, cuda::RowKernel(cuda::InputForm::kShortBlocks, 1, 1),
            [&](cuda::ProductArgs& args) {
              read.push_back(args.tasks[0].target.operands[0].data);
            });
  device.stream().MatMul(x, {&product, 1});
  EXPECT_EQ(probe.counts.waits, 0);
  const std::vector<float> before = device.Get(product.out);
  read.clear();
  device.stream().Tune(ballast.data, ballast.size());
  ASSERT_GT(read.size(), 6);
  EXPECT_GE(read.front(), ballast.data);
  for (size_t i = 1; i < read.size(); ++i)
    EXPECT_GE(read[i] - read[i - 1], product.weights.shape.file_bytes());
  EXPECT_EQ(device.Get(product.out), before);

  probe.counts = {};
  device.stream().MatMul(x, {&product, 1});
  device.stream().Tune(ballast.data, ballast.size());
  EXPECT_EQ(probe.counts.waits, 0);
  EXPECT_EQ(device.Get(product.out), before);
}

}  // namespace
}  // namespace amoeba
