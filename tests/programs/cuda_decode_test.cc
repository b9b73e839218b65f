// Decode steps on the emulated GPU: what they ask of it, and that no way of
// running them changes a bit.
#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "kernels/cpu/backend.h"
#include "kernels/cuda/emulation/emulated_gpu.h"
#include "tests/programs/named_backend.h"
#include "worker/testing/solo_runner.h"
#include "worker/testing/tiny_model.h"

namespace amoeba {
namespace {

using cuda::emulation::Probe;

struct Setup {
  int slots;
  bool prefetch = true;
  Backend* cpu = nullptr;
};

SoloRunner MakeRunner(const ModelSpec& spec, const Setup& setup, int length,
                      std::unique_ptr<Backend> gpu = NamedBackend("cuda")) {
  SoloRunner runner =
      SoloRunner::Create(spec,
                         {.max_seq_length = length,
                          .max_batch_tokens = 32,
                          .kv_pages = 2 * SoloRunner::PagesEach(spec, length),
                          .expert_slots = setup.slots,
                          .reader_threads = 2,
                          .host_slots = 100,
                          .prefetch = setup.prefetch},
                         std::move(gpu), setup.cpu)
          .value();
  runner.FillDevice();
  return runner;
}

// Takes each product's first shape. Timings may prefer one that has a launch
// more.
class Guesser final : public cuda::LaunchTuner {
  std::optional<int> Known(const std::string& /*work*/,
                           int /*variants*/) override {
    return 0;
  }
  int Choose(const std::string& /*work*/, int /*variants*/,
             const std::function<double(int)>& /*seconds*/) override {
    return 0;
  }
};

// The launches of a layer do not depend on its sizes, but for its depth of
// context. So this is Qwen3-30B-A3B with narrow layers and few experts.
TEST(DecodeStep, OfAResidentModelIsOneGraph) {
  constexpr int kLayers = 48;
  constexpr int kLength = 320;  // So long that attention is split.
  const TinyModel model({.type = WeightType::kQ8_0,
                         .layers = kLayers,
                         .experts = 16,
                         .experts_per_token = 8,
                         .max_positions = kLength,
                         .uniform = true});
  SoloRunner runner =
      MakeRunner(model.spec(), {kLayers * 16}, kLength,
                 cuda::MakeTunedBackend(ListCudaDevices()->front(),
                                        std::make_unique<Guesser>())
                     .value());
  std::vector<int32_t> tokens(kLength);
  for (int i = 0; i < kLength; ++i) tokens[i] = i * 7 % 100;
  // The keys before these are NaNs, which are no less work.
  for (int position = 285; position < 290; ++position) {
    Probe probe;
    ASSERT_TRUE(
        runner.Sample({runner.Chunk(tokens, position, position + 1)}).ok());
    // The first step sends the slots, and only one that comes again is a graph.
    if (position < 287) continue;
    EXPECT_EQ(probe.counts.graph_launches, 1);
    EXPECT_EQ(probe.counts.lone_launches, 1);  // It fetches the step's lists.
    EXPECT_EQ(probe.counts.kernels, 8 * kLayers + 6);
    EXPECT_LE(probe.counts.kernels, 400);
    EXPECT_LE(probe.counts.waits, 2);
    EXPECT_EQ(probe.counts.downloads, 2);
    EXPECT_EQ(probe.counts.engine_uploads, 0);
  }
  EXPECT_EQ(runner.stats().misses, 0);
  EXPECT_EQ(runner.stats().hits, 5 * 8 * kLayers);
}

constexpr int kPrompt = 3;
constexpr int kLength = 8;

// The digests of a prefill's logits, and of each token's after it.
std::vector<uint32_t> Digests(SoloRunner& runner, int prompt) {
  std::vector<int32_t> tokens(kLength);
  std::iota(tokens.begin(), tokens.end(), 3);
  std::vector<uint32_t> digests;
  for (int first = 0, end = prompt; end <= kLength; first = end++) {
    SequenceChunk chunk = runner.Chunk(tokens, first, end, tokens);
    chunk.sampling.logits_digest = true;
    const std::vector<SampledToken> samples = runner.Sample({chunk}).value();
    for (const SampledToken& sample : samples) {
      EXPECT_GE(sample.token, 0);
      digests.push_back(sample.logits_digest);
    }
  }
  return digests;
}

// One prefill, which the host routes, with nothing held back or loaded early.
std::vector<uint32_t> PlainDigests(const ModelSpec& spec) {
  const Probe probe;
  SoloRunner runner = MakeRunner(spec, {100, /*prefetch=*/false}, 32);
  std::vector<uint32_t> digests = Digests(runner, kLength);
  EXPECT_EQ(probe.counts.graph_launches, 0);
  return digests;
}

class EachKind : public testing::TestWithParam<TinyModel::Kind> {};
INSTANTIATE_TEST_SUITE_P(Kinds, EachKind,
                         testing::Values(TinyModel::Kind::kPlain,
                                         TinyModel::Kind::kEncoderDecoder,
                                         TinyModel::Kind::kHybrid));

TEST_P(EachKind, GraphsKeepTheBitsWithAndWithoutMisses) {
  const TinyModel model({.kind = GetParam()});
  const std::vector<uint32_t> plain = PlainDigests(model.spec());
  for (const bool refused : {false, true}) {
    for (const int slots : {100, 5}) {
      Probe probe;
      probe.refuses_graphs = refused;
      SoloRunner runner = MakeRunner(model.spec(), {slots}, 32);
      EXPECT_EQ(Digests(runner, kPrompt), plain);
      EXPECT_EQ(probe.counts.graph_launches == 0, refused);
      EXPECT_EQ(runner.stats().misses == 0, slots == 100);
    }
  }
}

class EachQuantisedType : public testing::TestWithParam<WeightType> {};

std::vector<WeightType> QuantisedTypes() {
  std::vector<WeightType> types;
  for (const BlockFormat& format : kBlockFormats) {
    if (Int8BlockValues(format.type) > 0) types.push_back(format.type);
  }
  return types;
}
INSTANTIATE_TEST_SUITE_P(Types, EachQuantisedType,
                         testing::ValuesIn(QuantisedTypes()));

TEST_P(EachQuantisedType, GraphsPrefetchAndTheCpuKeepTheBits) {
  const absl::StatusOr<std::unique_ptr<Backend>> cpu = MakeGpuStandIn(2, false);
  if (!cpu.ok()) GTEST_SKIP() << cpu.status();
  const TinyModel model({.type = GetParam(),
                         .layers = 2,
                         .hidden = std::max(64, FormatOf(GetParam()).values),
                         .experts_per_token = 3,
                         .uniform = true});
  const std::vector<uint32_t> plain = PlainDigests(model.spec());
  SoloRunner resident = MakeRunner(model.spec(), {12}, 32);
  EXPECT_EQ(Digests(resident, kPrompt), plain);
  SoloRunner split =
      MakeRunner(model.spec(), {.slots = 4, .cpu = cpu->get()}, 32);
  EXPECT_EQ(Digests(split, kPrompt), plain);
  const CacheStats stats = split.stats();
  EXPECT_LT(stats.bytes_copied - stats.prefetch_useful_bytes -
                stats.prefetch_wasted_bytes,
            (4 + stats.misses) * ExpertCache::SlotBytes(model.spec()));
}

TEST(Misses, OfFloatExpertsStayOffTheCpuUnlessItIsToldOtherwise) {
  const TinyModel model({.type = WeightType::kBF16});
  for (const bool takes_floats : {false, true}) {
    const auto cpu = MakeGpuStandIn(1, takes_floats);
    if (!cpu.ok()) GTEST_SKIP() << cpu.status();
    SoloRunner runner = MakeRunner(model.spec(), {2, false, cpu->get()}, 32);
    Digests(runner, kPrompt);
    const CacheStats stats = runner.stats();
    EXPECT_EQ(stats.bytes_copied <
                  stats.misses * ExpertCache::SlotBytes(model.spec()),
              takes_floats);
  }
}

}  // namespace
}  // namespace amoeba
