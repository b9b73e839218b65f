#include "worker/step_runner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <vector>

#include "kernels/cpu/backend.h"
#include "kernels/reference/backend.h"
#include "kernels/testing/deferred_backend.h"
#include "worker/testing/solo_runner.h"
#include "worker/testing/tiny_model.h"

namespace amoeba {
namespace {

using Logits = SoloRunner::Logits;
using ::testing::HasSubstr;

constexpr int kLength = 75;
constexpr int kAllExperts = 13;
constexpr int kContext = 96;

std::vector<int32_t> RandomTokens(uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<int32_t> tokens(kLength);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % 100);
  return tokens;
}

std::unique_ptr<Backend> Cpu(int threads) {
  return MakeCpuBackend(CpuInstructionSets()[0], threads).value();
}

SoloRunner MakeRunner(const TinyModel& model, std::unique_ptr<Backend> backend,
                      int slots = kAllExperts) {
  return SoloRunner::Create(
             model.spec(),
             {.max_seq_length = kContext,
              .max_batch_tokens = 2 * kLength,
              .kv_pages = 2 * SoloRunner::PagesEach(model.spec(), kContext),
              .expert_slots = slots,
              .reader_threads = 2},
             std::move(backend))
      .value();
}

// Part of the first or the second sequence. Each has half of the pages.
SequenceChunk Part(SoloRunner& runner, int sequence, int first, int end) {
  const std::vector<int32_t> source = RandomTokens(10 + sequence);
  return runner.Chunk(RandomTokens(1 + sequence), first, end,
                      std::span(source).first(40 + sequence), sequence);
}

Logits RunInChunks(SoloRunner& runner, int chunk) {
  Logits all;
  for (int first = 0; first < kLength; first += chunk) {
    const Logits some =
        runner.Run({Part(runner, 0, first, std::min(kLength, first + chunk))})
            .value();
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

class SameBits : public testing::TestWithParam<TinyModel::Options> {
 protected:
  const TinyModel model_{GetParam()};
  SoloRunner plain_ = MakeRunner(model_, Cpu(1));
  const Logits expected_ = RunInChunks(plain_, kLength);
};

INSTANTIATE_TEST_SUITE_P(
    Models, SameBits,
    testing::ValuesIn<std::vector<TinyModel::Options>>(
        {{.type = WeightType::kBF16, .hidden = 64},
         {.type = WeightType::kQ8_0, .hidden = 64},
         {.type = WeightType::kQ4_K, .hidden = 256},
         {.kind = TinyModel::Kind::kEncoderDecoder, .layers = 4},
         {.kind = TinyModel::Kind::kHybrid},
         {.kv_type = KvType::kQ8},
         {.kind = TinyModel::Kind::kHybrid, .kv_type = KvType::kQ8},
         {.kind = TinyModel::Kind::kHybrid,
          .type = WeightType::kQ8_0,
          .hidden = 64}}));

TEST_P(SameBits, ForAnyChunkSizeAndThreadCount) {
  for (const int threads : {1, 2, 5}) {
    SoloRunner runner = MakeRunner(model_, Cpu(threads));
    for (const int chunk : {1, 2, 7, 32}) {
      EXPECT_TRUE(RunInChunks(runner, chunk) == expected_)
          << threads << " threads, chunks of " << chunk;
    }
  }
}

TEST_P(SameBits, BesideAnotherSequence) {
  const Logits both =
      plain_.Run({Part(plain_, 1, 0, 41), Part(plain_, 0, 0, kLength)}).value();
  EXPECT_TRUE(Logits(both.begin() + 41, both.end()) == expected_);
}

TEST_P(SameBits, WhenOnlySomeRowsNeedLogits) {
  SoloRunner runner = MakeRunner(model_, Cpu(2));
  SequenceChunk silent = Part(runner, 0, 0, 30);
  silent.logit_rows.clear();
  EXPECT_TRUE(runner.Run({silent}).value().empty());
  SequenceChunk sparse = Part(runner, 0, 30, kLength);
  sparse.logit_rows = {{3}, {44}};
  EXPECT_TRUE(runner.Run({sparse}).value() ==
              (Logits{expected_[33], expected_[74]}));
}

TEST_P(SameBits, WhenAStepRunsTwice) {
  ASSERT_TRUE(plain_.Run({Part(plain_, 0, 0, 30)}).ok());
  const SequenceChunk rest = Part(plain_, 0, 30, kLength);
  for (int run = 0; run < 2; ++run) {
    EXPECT_TRUE(plain_.Run({rest}).value() ==
                Logits(expected_.begin() + 30, expected_.end()));
  }
}

TEST(StepRunner, AStateFromWithinAChunkGoesOnWithTheSameBits) {
  const TinyModel model({.kind = TinyModel::Kind::kHybrid});
  SoloRunner runner = MakeRunner(model, Cpu(2));
  const Logits expected = RunInChunks(runner, kLength);
  const std::vector<int32_t> snapshot =
      Part(runner, 1, 0, 1).next_states[0].pages;
  SequenceChunk whole = Part(runner, 0, 0, kLength);
  whole.next_states.insert(whole.next_states.begin(), {32, snapshot});
  EXPECT_TRUE(runner.Run({whole}).value() == expected);
  SequenceChunk rest = Part(runner, 0, 32, kLength);
  rest.state = snapshot;
  EXPECT_TRUE(runner.Run({rest}).value() ==
              Logits(expected.begin() + 32, expected.end()));
}

TEST_P(SameBits, WithFewExpertSlotsOnADeviceThatRunsLate) {
  for (const int slots : {1, 2, 5}) {
    SoloRunner runner =
        MakeRunner(model_, MakeDeferredBackend(Cpu(2), slots), slots);
    EXPECT_TRUE(RunInChunks(runner, kLength) == expected_) << slots;
    EXPECT_TRUE(RunInChunks(runner, 1) == expected_) << slots;
    EXPECT_GT(runner.stats().evictions, kLength);
    EXPECT_EQ(runner.stats().leased, 0);
  }
}

TEST(StepRunner, RefusesPlansThatWouldReachOutsideItsMemory) {
  const TinyModel model;
  SoloRunner runner = MakeRunner(model, MakeReferenceBackend());
  const auto error_after = [&](auto damage) {
    SequenceChunk chunk = Part(runner, 0, 0, 40);
    damage(chunk);
    return std::string(runner.Run({chunk}).status().message());
  };
  EXPECT_EQ(error_after([](auto&) {}), "");
  EXPECT_THAT(error_after([](auto& c) { c.tokens[3] = 100; }),
              HasSubstr("token 100"));
  EXPECT_THAT(error_after([](auto& c) { c.pages[1][1] = 18; }),
              HasSubstr("page 18"));
  EXPECT_THAT(error_after([](auto& c) { c.source_pages = {1}; }),
              HasSubstr("source page count of 1"));
  EXPECT_THAT(error_after([](auto& c) { c.pages.pop_back(); }),
              HasSubstr("page table count of 2"));
  EXPECT_THAT(error_after([](auto& c) { c.state = {1}; }),
              HasSubstr("state page count of 1"));
  EXPECT_THAT(error_after([](auto& c) { c.next_states = {{40}}; }),
              HasSubstr("state after row 40"));
  EXPECT_THAT(error_after([](auto& c) { c.source_length = 3; }),
              HasSubstr("source of length 3"));
  EXPECT_THAT(error_after([](auto& c) { c.sampling.logit_bias = {{100, 1}}; }),
              HasSubstr("token 100"));
  EXPECT_THAT(error_after([](auto& c) { c.first_position = 57; }),
              HasSubstr("position 57"));
  EXPECT_THAT(error_after([](auto& c) { c.logit_rows.push_back({40}); }),
              HasSubstr("logit row 40"));
  EXPECT_THAT(error_after([](auto& c) { c.history = {-1}; }),
              HasSubstr("token -1"));
  EXPECT_THAT(error_after([](auto& c) { c.tokens.resize(151); }),
              HasSubstr("row count of 151"));
  EXPECT_THAT(error_after([](auto& c) { c.sampling.min_p = 2; }),
              HasSubstr("min_p 2"));
  EXPECT_THAT(error_after([](auto& c) { c.sampling.top_p = NAN; }),
              HasSubstr("top_p nan"));
}

// Adds up what is allocated through it.
class CountingBackend final : public Backend {
 public:
  absl::StatusOr<Buffer> Allocate(int64_t bytes) override {
    total += bytes;
    return inner_->Allocate(bytes);
  }
  int64_t StreamBytes(const OpLimits& limits) const override {
    return inner_->StreamBytes(limits);
  }
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      const OpLimits& limits) override {
    total += StreamBytes(limits);
    return inner_->CreateStream(limits);
  }
  void PackWeights(const MatrixShape& shape, const std::byte* from,
                   std::byte* to) const override {
    inner_->PackWeights(shape, from, to);
  }

  int64_t total = 0;

 private:
  std::unique_ptr<Backend> inner_ = Cpu(2);
};

TEST(StepRunner, AllocatesNoMoreThanItsFootprintAndNothingLater) {
  const TinyModel model({.hidden = 256});
  auto owned = std::make_unique<CountingBackend>();
  const CountingBackend& backend = *owned;
  SoloRunner runner = MakeRunner(model, std::move(owned), 3);
  const int64_t at_start = backend.total;
  RunInChunks(runner, kLength);
  EXPECT_EQ(backend.total, at_start);
  const int64_t planned =
      HostUsage(StepRunner::Measure(model.spec(), backend),
                {.max_batch_tokens = 2 * kLength,
                 .kv_pages = 2 * SoloRunner::PagesEach(model.spec(), kContext),
                 .expert_slots = 3})
          .total();
  EXPECT_LE(at_start, planned);
  EXPECT_GT(at_start, planned * 9 / 10);
}

}  // namespace
}  // namespace amoeba
