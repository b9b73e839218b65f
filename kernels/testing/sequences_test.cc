// Conformance of the ops that keep state for a sequence.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/testing/chunks.h"
#include "kernels/testing/conformance.h"

namespace amoeba {
namespace {

struct AttentionCase {
  int heads;
  int kv_heads;
  int head_dim;
  int window;
  int latent_dim = 0;
  bool sinks = false;
  bool position_bias = false;
  KvType type = KvType::kF16;
  bool chunked = false;
};

constexpr auto kAttentionCases = std::to_array<AttentionCase>({
    {4, 4, 64, 0},
    {8, 2, 128, 0},
    {7, 1, 24, 0},
    {6, 2, 8, 37},
    {2, 1, 80, 1},
    {.heads = 4, .kv_heads = 2, .head_dim = 16, .window = 24, .chunked = true},
    {.heads = 5, .kv_heads = 1, .head_dim = 72, .latent_dim = 40},
    {.heads = 1, .kv_heads = 1, .head_dim = 576, .latent_dim = 512},
    {.heads = 4, .kv_heads = 2, .head_dim = 16, .window = 20, .sinks = true},
    {.heads = 3, .kv_heads = 3, .head_dim = 12, .position_bias = true},
    {.heads = 4, .kv_heads = 2, .head_dim = 64, .type = KvType::kQ8},
    {.heads = 2,
     .kv_heads = 2,
     .head_dim = 40,
     .window = 37,
     .type = KvType::kQ8},
    {.heads = 2,
     .kv_heads = 1,
     .head_dim = 72,
     .latent_dim = 40,
     .type = KvType::kQ8},
});

constexpr std::array kBuckets = {0, 1, 1, 2, 3, 4, 4};

// Two sequences of 110 positions in interleaved pages, `chunk` rows at a time.
Values AttendInChunks(TestDevice& device, const AttentionCase& test,
                      int chunk) {
  constexpr int kLength = 110;
  constexpr std::array<std::array<int32_t, 4>, 2> kPages = {
      {{5, 0, 7, 2}, {1, 6, 3, 4}}};
  const KvPages kv = device.BlankPages(8, test.kv_heads, test.head_dim,
                                       test.latent_dim, test.type);
  const int width = test.heads * test.head_dim;
  const int kv_width = test.kv_heads * test.head_dim;
  const std::array all = {device.Random(2 * kLength, width),
                          device.Random(2 * kLength, kv_width),
                          device.Random(2 * kLength, kv_width)};
  AttentionParams params = {test.head_dim > 128 ? 0.1f : 0.3f, test.window};
  params.chunked = test.chunked;
  if (test.sinks) params.sinks = device.Random(1, test.heads).data;
  if (test.position_bias) {
    params.position_bias = device.Random(5, test.heads).data;
    params.buckets = kBuckets;
  }
  return InChunks(device, kLength, chunk, [&](int first, int rows) {
    const std::array batch = {SequenceRows{0, rows, first, kPages[0]},
                              SequenceRows{rows, rows, first, kPages[1]}};
    const auto pick = [&](int i) {
      return PickFromBoth(device, all[i], first, rows);
    };
    const Tensor<float> out =
        device.Blank(2 * rows, test.heads * kv.value_dim());
    device.stream().StoreKv(pick(1), pick(2), batch, kv);
    device.stream().Attend(params, pick(0), batch, kv, out);
    return out;
  });
}

TEST_P(Conformance, AttentionMatchesOverScatteredPages) {
  for (const AttentionCase& test : kAttentionCases) {
    SCOPED_TRACE(test.head_dim);
    ExpectConforms(GetParam(), kRounding, [&](TestDevice& device) {
      return AttendInChunks(device, test, 70);
    });
  }
}

TEST_P(Conformance, AttentionGivesTheSameBitsForAnyChunking) {
  for (const AttentionCase& test : kAttentionCases) {
    TestDevice whole(GetParam().make(2));
    const Values expected = AttendInChunks(whole, test, 110);
    for (const int chunk : {1, 13, 32}) {
      TestDevice chunked(GetParam().make(2));
      EXPECT_TRUE(AttendInChunks(chunked, test, chunk) == expected)
          << "head_dim " << test.head_dim << ", chunks of " << chunk;
    }
  }
}

TEST_P(Conformance, AttentionMatchesOverAFixedSetOfKeys) {
  ExpectConforms(GetParam(), kRounding, [](TestDevice& device) {
    const KvPages kv = device.BlankPages(3, 2, 16, 0);
    const std::array first = {2, 0};
    const std::array second = {1};
    const std::array stored = {SequenceRows{0, 45, 0, first, 45},
                               SequenceRows{45, 3, 0, second, 3}};
    device.stream().StoreKv(device.Random(48, 32), device.Random(48, 32),
                            stored, kv);
    // First as an encoder, then from positions past the keys.
    const Tensor<float> out = device.Blank(48 + 3, 32);
    device.stream().Attend(
        {.position_bias = device.Random(5, 2).data, .buckets = kBuckets},
        device.Random(48, 32), stored, kv, out.Rows(0, 48));
    device.stream().Attend({}, device.Random(3, 32),
                           std::array{SequenceRows{0, 1, 900, first, 45},
                                      SequenceRows{1, 2, 70, second, 3}},
                           kv, out.Rows(48, 3));
    return device.Get(out);
  });
}

TEST_P(Conformance, AKeyOrValueThatIsNotFiniteReachesTheRowsThatSeeIt) {
  for (const KvType type : {KvType::kF16, KvType::kQ8}) {
    for (const float bad : {NAN, INFINITY}) {
      for (const bool in_key : {true, false}) {
        TestDevice device(GetParam().make(1));
        const KvPages kv = device.BlankPages(2, 1, 8, 0, type);
        Values damaged(size_t{40} * 8, 1);
        damaged[8] = bad;
        const std::array both = {device.Put(damaged, 8), device.Random(40, 8)};
        const std::array pages = {1, 0};
        const std::array batch = {SequenceRows{0, 40, 0, pages}};
        const Tensor<float> out = device.Blank(40, 8);
        device.stream().StoreKv(both[in_key ? 0 : 1], both[in_key ? 1 : 0],
                                batch, kv);
        device.stream().Attend({}, device.Random(40, 8), batch, kv, out);
        EXPECT_TRUE(std::isnan(device.Get(out.Rows(39, 1))[0]))
            << bad << (in_key ? " in a key" : " in a value") << " of type "
            << static_cast<int>(type);
      }
    }
  }
}

// Two sequences through a convolution and the delta rule. Each chunk runs
// twice, which would show a state that it changed.
Values RecurInChunks(TestDevice& device, DeltaRuleParams params, bool is_mamba,
                     int chunk) {
  constexpr int kLength = 11;
  const int heads = params.value_heads;
  const int channels =
      2 * params.key_heads * params.key_dim + heads * params.value_dim;
  const Tensor<float> weights = device.Random(channels, 4);
  const std::array all = {
      device.Random(2 * kLength, channels),
      device.Random(2 * kLength,
                    heads * (params.steps_by_key ? params.key_dim : 1)),
      device.Random(2 * kLength, heads)};
  Values rates(heads);
  for (int i = 0; i < heads; ++i) rates[i] = -0.1f * static_cast<float>(i + 1);
  params.decay_rates = device.Put(rates, heads).data;
  const float* bias = is_mamba ? device.Random(1, channels).data : nullptr;
  if (is_mamba) params.skips = device.Random(1, heads).data;
  std::vector<StateUpdate> past(2);
  std::vector<StateUpdate> states(size_t{2} * heads);

  return InChunks(device, kLength, chunk, [&](int first, int rows) {
    const std::array batch = {SequenceRows{0, rows, first},
                              SequenceRows{rows, rows, first}};
    const auto pick = [&](int i) {
      return PickFromBoth(device, all[i], first, rows);
    };
    const Tensor<float> mixed = device.Blank(2 * rows, channels);
    const Tensor<float> out = device.Blank(2 * rows, heads * params.value_dim);
    for (StateUpdate& state : past)
      state = {state.to, device.Blank(3, channels).data};
    for (StateUpdate& state : states) {
      state = {state.to, device.Blank(params.key_dim, params.value_dim).data};
    }
    for (int run = 0; run < 2; ++run) {
      device.stream().Convolve(pick(0), weights, bias, batch, past, mixed);
      device.stream().DeltaRule(params, mixed, pick(1), pick(2), batch, states,
                                out);
    }
    return out;
  });
}

TEST_P(Conformance, RecurrenceMatchesWithTheSameBitsForAnyChunking) {
  for (const DeltaRuleParams& params :
       {DeltaRuleParams{2, 4, 12, 21, false}, DeltaRuleParams{2, 6, 8, 8, true},
        DeltaRuleParams{1, 3, 128, 128},
        DeltaRuleParams{.key_heads = 3,
                        .value_heads = 3,
                        .key_dim = 20,
                        .value_dim = 20,
                        .steps_by_key = true}}) {
    SCOPED_TRACE(params.key_dim);
    ExpectConformsInChunks(GetParam(), 11, [&](TestDevice& device, int chunk) {
      return RecurInChunks(device, params, /*is_mamba=*/false, chunk);
    });
  }
}

TEST_P(Conformance, MambaMatchesWithTheSameBitsForAnyChunking) {
  ExpectConformsInChunks(GetParam(), 11, [](TestDevice& device, int chunk) {
    return RecurInChunks(device, {2, 6, 24, 10}, /*is_mamba=*/true, chunk);
  });
}

TEST_P(Conformance, PoolMatchesWithTheSameBitsForAnyChunking) {
  constexpr int kLength = 14;
  constexpr int kWidth = 38;
  for (const int out_width : {kWidth, kWidth / 2}) {
    ExpectConformsInChunks(
        GetParam(), kLength, [&](TestDevice& device, int chunk) {
          const Tensor<float> values = device.Random(2 * kLength, kWidth);
          const Tensor<float> gates = device.Random(2 * kLength, kWidth);
          const Tensor<float> biases = device.Random(4, kWidth);
          std::array<StateUpdate, 2> states = {};
          return InChunks(device, kLength, chunk, [&](int first, int rows) {
            for (StateUpdate& state : states) {
              state = {state.to, device.Blank(kPoolStateFloats, kWidth).data};
            }
            const Tensor<float> out = device.Blank(2 * rows, out_width);
            device.stream().Pool(
                {PickFromBoth(device, values, first, rows),
                 PickFromBoth(device, gates, first, rows), biases, out},
                std::array{SequenceRows{0, rows, first},
                           SequenceRows{rows, rows, first}},
                states);
            return out;
          });
        });
  }
}

}  // namespace
}  // namespace amoeba
