// Whole models on the CUDA back end, through the emulation.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "tests/programs/named_backend.h"
#include "tests/programs/simulated_cluster.h"
#include "worker/testing/solo_runner.h"
#include "worker/testing/tiny_model.h"

namespace amoeba {
namespace {

using Logits = SoloRunner::Logits;

constexpr int kLength = 36;  // More than a page.
constexpr int kAllExperts = 13;

class CudaModel : public testing::TestWithParam<TinyModel::Options> {
 protected:
  SoloRunner MakeRunner(std::string_view backend, int slots = kAllExperts) {
    return SoloRunner::Create(
               model_.spec(),
               {.max_seq_length = 64,
                .max_batch_tokens = 2 * kLength,
                .kv_pages = 2 * SoloRunner::PagesEach(model_.spec(), 64),
                .expert_slots = slots,
                .reader_threads = 2},
               NamedBackend(backend))
        .value();
  }

  static SequenceChunk Part(SoloRunner& runner, int sequence, int first,
                            int end) {
    std::vector<int32_t> tokens(kLength);
    std::iota(tokens.begin(), tokens.end(), 50 * sequence);
    return runner.Chunk(tokens, first, end, std::span(tokens).last(9),
                        sequence);
  }

  const TinyModel model_{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(Models, CudaModel,
                         testing::ValuesIn<std::vector<TinyModel::Options>>(
                             {{.type = WeightType::kBF16},
                              {.type = WeightType::kQ4_K, .hidden = 256},
                              {.kind = TinyModel::Kind::kEncoderDecoder},
                              {.kind = TinyModel::Kind::kHybrid},
                              {.kind = TinyModel::Kind::kHybrid,
                               .kv_type = KvType::kQ8}}));

TEST_P(CudaModel, GivesTheSameBitsForAnyChunksBatchAndCache) {
  SoloRunner plain = MakeRunner("cuda");
  const Logits whole = plain.Run({Part(plain, 0, 0, kLength)}).value();
  ASSERT_TRUE(std::isfinite(whole.back()[0]));
  ASSERT_TRUE(whole.front() != whole.back());

  // With one slot, every copy must wait for the expert before it.
  SoloRunner runner = MakeRunner("cuda", 1);
  Logits pieces =
      runner.Run({Part(runner, 1, 0, 5), Part(runner, 0, 0, 23)}).value();
  pieces.erase(pieces.begin(), pieces.begin() + 5);
  for (const int end : {31, 32, 33, kLength}) {
    const int first = static_cast<int>(pieces.size());
    std::ranges::copy(runner.Run({Part(runner, 0, first, end)}).value(),
                      std::back_inserter(pieces));
  }
  EXPECT_TRUE(pieces == whole);
}

TEST(CudaStreams, TakeJustWhatThePlanIsTold) {
  const auto backend = NamedBackend("cuda");
  for (const OpLimits& limits :
       {OpLimits{}, {512, 2048, 4096, 768, 128, 999}}) {
    const int64_t before = backend->device_memory()->free;
    const auto stream = backend->CreateStream(limits).value();
    EXPECT_EQ(before - backend->device_memory()->free,
              backend->StreamBytes(limits));
  }
}

TEST(EmulatedGpus, WorkersAndTheirLossChangeNoOutput) {
  const TinyModel model;
  const auto generate = [&](int workers, int expert_slots, int reports) {
    SimulatedCluster cluster(model.spec(),
                             {.make_gpu = [] { return NamedBackend("cuda"); }});
    const MemoryRequest memory = {.budget_bytes = int64_t{2} << 30,
                                  .device_budget_bytes = 512 << 20,
                                  .max_seq_length = 64,
                                  .max_batch_tokens = 16,
                                  .kv_pages = 4,
                                  .expert_slots = expert_slots};
    for (int i = 0; i < workers; ++i) cluster.Start(memory);
    cluster.Settle();
    const SequenceId ids[] = {
        cluster.Submit({.prompt = {1, 2, 3}, .max_new_tokens = 4}),
        cluster.Submit({.prompt = {4, 5}, .max_new_tokens = 4})};
    cluster.Run(reports);
    if (workers > 1) cluster.Kill(1);
    cluster.Settle();
    return std::vector{cluster.outcome(ids[0]), cluster.outcome(ids[1])};
  };
  const std::vector<Outcome> alone = generate(1, 0, 0);
  ASSERT_EQ(alone[1].tokens.size(), 4);
  EXPECT_EQ(generate(2, 1, 4), alone);
  EXPECT_EQ(generate(3, 2, 4), alone);
}

}  // namespace
}  // namespace amoeba
