// The conformance suite, and the sizes at which this back end changes its ways.
// They run on the emulation or on a GPU, whichever is linked.
#include "kernels/cuda/backend.h"

#include <glog/logging.h>
#include <gmock/gmock.h>

#include <array>
#include <numeric>
#include <thread>
#include <vector>

#include "kernels/cpu/backend.h"
#include "kernels/cuda/runtime/launcher.h"
#include "kernels/reference/backend.h"
#include "kernels/testing/conformance.h"

namespace amoeba {
namespace {

CudaDevice FirstDevice() {
  const auto devices = ListCudaDevices();
  CHECK(devices.ok()) << devices.status();
  return devices->front();
}

std::unique_ptr<Backend> Open(const CudaDevice& device = FirstDevice()) {
  return MakeCudaBackend(device).value();
}

BackendUnderTest Cuda() {
  return {"cuda", [](int /*threads*/) { return Open(); }};
}

INSTANTIATE_TEST_SUITE_P(Cuda, Conformance, testing::Values(Cuda()));

struct LongContext {
  int heads;
  int kv_heads;
  int head_dim;
  int latent_dim = 0;
  int window = 0;
  int rows = 3;      // At the end of the context.
  int length = 514;  // Its last split has two keys.
};

// The last rows of a long sequence, `chunk` at a time, beside a short one.
Values AttendLate(TestDevice& device, const LongContext& test, int chunk) {
  std::vector<int32_t> pages(CeilDiv(test.length, kPageTokens));
  std::iota(pages.rbegin(), pages.rend(), 0);
  const KvPages kv = device.BlankPages(pages.size(), test.kv_heads,
                                       test.head_dim, test.latent_dim);
  const Tensor<float> keys =
      device.Random(test.length, test.kv_heads * test.head_dim);
  device.stream().StoreKv(keys, device.Random(keys.rows, keys.cols),
                          std::array{SequenceRows{0, test.length, 0, pages}},
                          kv);
  const AttentionParams params = {0.1f, test.window,
                                  device.Random(1, test.heads).data};
  const Tensor<float> queries =
      device.Random(test.rows + 1, test.heads * test.head_dim);
  const Tensor<float> out =
      device.Blank(test.rows + 1, test.heads * kv.value_dim());
  for (int row = 0; row < test.rows; row += chunk) {
    // The next chunk overwrites the short sequence's row.
    const std::array batch = {
        SequenceRows{0, chunk, test.length - test.rows + row, pages},
        SequenceRows{chunk, 1, 40, pages}};
    device.stream().Attend(params, queries.Rows(row, chunk + 1), batch, kv,
                           out.Rows(row, chunk + 1));
  }
  return device.Get(out);
}

TEST(CudaAttention, GivesTheSameBitsHoweverALongContextIsSplit) {
  CudaDevice never_splits = FirstDevice();
  never_splits.multiprocessors = 1;
  never_splits.max_shared_bytes = cuda::kPortableSharedBytes;
  CudaDevice always_splits = FirstDevice();
  always_splits.multiprocessors = 1000;
  for (const LongContext& test : {
           LongContext{16, 2, 128},
           LongContext{2, 2, 200},
           LongContext{.heads = 3,
                       .kv_heads = 1,
                       .head_dim = 8,
                       .window = 258,
                       .rows = 30},
           LongContext{.heads = 128,
                       .kv_heads = 1,
                       .head_dim = 576,
                       .latent_dim = 512,
                       .rows = 1,
                       .length = 260},
           // More pages than a launch's arguments hold.
           LongContext{.heads = 1,
                       .kv_heads = 1,
                       .head_dim = 8,
                       .rows = 1,
                       .length = 17000},
       }) {
    SCOPED_TRACE(testing::Message() << test.heads << " of " << test.head_dim);
    TestDevice reference(MakeReferenceBackend());
    TestDevice whole(Open(never_splits));
    TestDevice split(Open(always_splits));
    const Values expected = AttendLate(reference, test, test.rows);
    const Values actual = AttendLate(whole, test, test.rows);
    EXPECT_THAT(actual,
                testing::Pointwise(
                    testing::FloatNear(kRounding * std::ranges::max(expected)),
                    expected));
    EXPECT_TRUE(AttendLate(split, test, 1) == actual);
  }
}

TEST(CudaAttention, TakesMoreSequencesThanOneLaunch) {
  ExpectConforms(Cuda(), kRounding, [](TestDevice& device) {
    constexpr int kSequences = 2100;
    const KvPages kv = device.BlankPages(2, 1, 8, 0);
    const std::array pages = {1, 0};
    device.stream().StoreKv(device.Random(64, 8), device.Random(64, 8),
                            std::array{SequenceRows{0, 64, 0, pages}}, kv);
    std::vector<SequenceRows> batch;
    for (int i = 0; i < kSequences; ++i) batch.push_back({i, 1, i % 35, pages});
    const Tensor<float> out = device.Blank(kSequences, 8);
    device.stream().Attend({}, device.Random(kSequences, 8), batch, kv, out);
    return device.Get(out);
  });
}

TEST(CudaRecurrence, MatchesOverManyRowsAndWideKeys) {
  ExpectConforms(Cuda(), kRounding, [](TestDevice& device) {
    const Tensor<float> state = device.Random(3, 2 * 130 + 5);
    const Tensor<float> mixed = device.Blank(70, state.cols);
    const Tensor<float> next = device.Blank(3, state.cols);
    const std::array batch = {SequenceRows{0, 70, 9}};
    device.stream().Convolve(
        device.Random(70, state.cols), device.Random(state.cols, 4), nullptr,
        batch, std::array{StateUpdate{state.data, next.data}}, mixed);
    const Tensor<float> out = device.Blank(70, 5);
    device.stream().DeltaRule(
        {1, 1, 130, 5, false, device.Put(Values{-0.1f}, 1).data}, mixed,
        device.Random(70, 1), device.Random(70, 1), batch,
        std::array{
            StateUpdate{device.Random(130, 5).data, device.Blank(130, 5).data}},
        out);
    Values results = device.Get(out);
    std::ranges::copy(device.Get(next), std::back_inserter(results));
    return results;
  });
}

TEST(CudaRows, MatchWhenTheyAreWideOrTheirListsLong) {
  ExpectConforms(Cuda(), kRounding, [](TestDevice& device) {
    const Tensor<float> x = device.Random(3, 5000);
    device.stream().RmsNorm(x, device.Random(1, x.cols).data, 0.1f, x);
    std::vector<int32_t> rows(150);
    for (int i = 0; i < 150; ++i) rows[i] = i * 7 % 9 - 1;
    device.stream().Combine(device.Random(8, x.cols), rows,
                            device.Random(3, 50), 0.1f, x);
    return device.Get(x);
  });
}

Values RunTwoExperts(std::unique_ptr<Backend> backend, WeightType type,
                     const Activation& activation) {
  TestDevice device(std::move(backend));
  // Where blocks are short, the last run of columns is too.
  const int hidden = RoundUp(520, FormatOf(type).values);
  const int width = RoundUp(260, FormatOf(type).values);
  const std::array rows = {0, 1, 2, 3, 4, 5, 6};
  std::vector<ExpertGroup> groups;
  for (const auto own : {std::span<const int32_t>(rows).first(1),
                         std::span<const int32_t>(rows).last(6)}) {
    groups.push_back(
        {{device.RandomMatrix({type, width, hidden}),
          device.RandomMatrix({type, width, hidden}),
          device.RandomMatrix({type, 21, width})},
         own,
         own,
         {device.Random(1, width).data, nullptr, device.Random(1, 21).data}});
  }
  Values x = device.Get(device.Random(7, hidden));
  std::for_each_n(x.rbegin(), hidden, [](float& value) {
    value *= 60;
  });  // To the ends of exp's range.
  const Tensor<float> out = device.Blank(7, 21);
  device.stream().RunExperts(activation, device.Put(x, hidden), groups, out);
  return device.Get(out);
}

TEST(CudaExperts, GiveTheBitsOfTheCpuThatStandsInForThem) {
  if (!MakeGpuStandIn(1, false).ok()) GTEST_SKIP() << "it needs AVX2";
  using enum Activation::Kind;
  for (int i = 0; const BlockFormat& format : kBlockFormats) {
    if (Int8BlockValues(format.type) == 0) continue;
    const Activation activation = {
        std::array{kSilu, kGelu, kClamped, kRelu}[i++ % 4], 2};
    EXPECT_TRUE(RunTwoExperts(Open(), format.type, activation) ==
                RunTwoExperts(MakeGpuStandIn(2, false).value(), format.type,
                              activation))
        << format.name;
  }
}

TEST(CudaStreams, ReplayOpsWithNewListsOfAnyLength) {
  ExpectConforms(Cuda(), kRounding, [](TestDevice& device) {
    const Tensor<float> parts = device.Random(50, 1);
    const Tensor<float> weights = device.Random(1, 70'000);
    const Tensor<float> x = device.Random(1, 1);
    Values all;
    // The last lists do not fit in the block together.
    for (const int count : {5, 5, 5, 6, 5, weights.cols}) {
      device.stream().ExpectRepeats(true);
      for (int op = 0; op < 3; ++op) {
        std::vector<int32_t> rows(count, -1);
        rows[op] = rows.back() = 7 * static_cast<int32_t>(all.size()) + op;
        device.stream().Combine(parts, rows, weights.As(1, count), 1, x);
      }
      all.push_back(device.Get(x)[0]);
    }
    return all;
  });
}

TEST(CudaSampler, PicksAsTheReferenceDoesAmongManyTies) {
  constexpr int kVocabulary = 9001;
  constexpr int kRows = 24;
  const auto run = [](std::unique_ptr<Backend> backend) {
    TestDevice device(std::move(backend));
    std::mt19937 random(3);
    Values logits(size_t{kRows} * kVocabulary);
    for (float& logit : logits) {
      logit = std::round(std::normal_distribution<float>(0, 6)(random)) / 2;
    }
    const std::array edits = {LogitEdit{9000, 2, 14}, LogitEdit{0, 1, -1e38f}};
    std::vector<SampleRequest> requests;
    for (int i = 0; i < kRows; ++i) {
      requests.push_back({.edits = std::span(edits).first(i % 3),
                          .temperature = i % 5 == 0 ? 30.0f : 1.5f,
                          .top_k = i % 2 * (1 + i * i),
                          .top_p = i % 4 < 2 ? 1 : 0.04f * i,
                          .uniform = i == 2 ? 0 : random() * 0x1p-32});
    }
    const auto results = device.Blank<SampleResult>(kRows, 1);
    device.stream().Sample(device.Put(logits, kVocabulary), 1, requests,
                           results);
    std::vector<int32_t> tokens;
    for (const SampleResult& it : device.Get(results))
      tokens.push_back(it.token);
    return tokens;
  };
  EXPECT_EQ(run(Open()), run(MakeReferenceBackend()));
}

TEST(CudaStreams, CopyMoreThanTheirRingHoldsAndDeliverOnAnyThread) {
  const auto backend = Open();
  std::vector<int32_t> sent(3 * cuda::Launcher::kRingBytes / 4 + 5);
  std::iota(sent.begin(), sent.end(), 0);
  std::vector<int32_t> received(sent.size());
  const Buffer buffer = backend->Allocate(sent.size() * 4).value();
  const auto writer = backend->CreateStream({}).value();
  const auto reader = backend->CreateStream({}).value();

  writer->Upload(std::as_bytes(std::span(sent)), buffer.get());
  reader->Wait(writer->Record());
  reader->Download(buffer.get(), std::as_writable_bytes(std::span(received)));
  std::thread([event = reader->Record()] {
    while (!event->Done()) std::this_thread::yield();
  }).join();
  EXPECT_TRUE(received == sent);
}

TEST(CudaBackend, RefusesWhatItCannotHoldAndGoesOn) {
  const auto backend = Open();
  EXPECT_TRUE(absl::IsResourceExhausted(
      backend->Allocate(2 * backend->device_memory()->total).status()));
  EXPECT_THAT(backend->CreateStream({.head_dim = 1024}).status().message(),
              testing::HasSubstr("heads of 1024"));
  EXPECT_TRUE(backend->CreateStream({}).value()->Synchronize().ok());
}

}  // namespace
}  // namespace amoeba
