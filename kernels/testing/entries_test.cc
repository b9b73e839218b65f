#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <vector>

#include "kernels/testing/chunks.h"
#include "kernels/testing/conformance.h"

namespace amoeba {
namespace {

// Full of NaNs, with unused space between the pages.
EntryPages BlankEntries(TestDevice& device, int pages, int width, int rate) {
  const Tensor<float> memory =
      device.Blank(pages, kPageTokens / rate * width / 2 + 16);
  return {reinterpret_cast<std::byte*>(memory.data), int64_t{memory.cols} * 4,
          width, rate};
}

struct EntryCase {
  int rate = 1;
  int block = 1;
  int local_blocks = 0;
  bool weighted = false;
  int window = 0;  // Of a second source, if set.
};

constexpr int kLength = 70;

// Two sequences choose a few entries, and attend to them.
Values ChooseAndAttend(TestDevice& device, const EntryCase& test, int chunk) {
  constexpr int kHeads = 4;
  constexpr int kHeadDim = 24;
  constexpr int kIndexHeads = 2;
  constexpr int kIndexDim = 40;
  constexpr std::array<std::array<int32_t, 3>, 2> kPages = {
      {{5, 0, 2}, {1, 3, 4}}};
  const EntryPages index = BlankEntries(device, 6, kIndexDim, test.rate);
  const EntryPages keys = BlankEntries(device, 6, 2 * kHeadDim, test.rate);
  const EntryPages values = BlankEntries(device, 6, 2 * kHeadDim, test.rate);
  const EntryPages recent = BlankEntries(device, 6, 2 * kHeadDim, 1);
  std::vector<Tensor<float>> all;
  for (const int width :
       {kIndexDim, 2 * kHeadDim, 2 * kHeadDim, kIndexHeads * kIndexDim,
        kIndexHeads, kHeads * kHeadDim}) {
    all.push_back(device.Random(2 * kLength, width));
  }
  const float* sinks =
      test.window > 0 ? device.Random(1, kHeads).data : nullptr;
  return InChunks(device, kLength, chunk, [&](int first, int rows) {
    const std::array batch = {SequenceRows{0, rows, first, kPages[0]},
                              SequenceRows{rows, rows, first, kPages[1]}};
    const auto pick = [&](int i) {
      return PickFromBoth(device, all[i], first, rows);
    };
    Stream& stream = device.stream();
    stream.StoreEntries(pick(0), batch, index);
    stream.StoreEntries(pick(1), batch, keys);
    stream.StoreEntries(pick(2), batch, values);
    IndexParams ranking = {test.block, test.local_blocks};
    if (test.weighted) ranking.weights = pick(4);
    const int choices = ranking.Choices(kIndexHeads);
    const Tensor<int32_t> chosen = device.Blank<int32_t>(2 * rows, choices * 5);
    stream.ChooseEntries(ranking, pick(3), batch, index, chosen);
    EntryAttention params = {
        0.3f,     sinks, 2,
        kHeadDim, 16,    {{keys, values, 0, chosen, choices, test.block}}};
    if (test.window > 0) {
      stream.StoreEntries(pick(2), batch, recent);
      params.sources[1] = {recent, recent, test.window};
    }
    const Tensor<float> out = device.Blank(2 * rows, kHeads * params.value_dim);
    stream.AttendEntries(params, pick(5), batch, batch, out);
    return out;
  });
}

TEST_P(Conformance, SparseAttentionMatchesWithTheSameBitsForAnyChunking) {
  for (const EntryCase& test :
       {EntryCase{.weighted = true}, EntryCase{.block = 8, .local_blocks = 2},
        EntryCase{.rate = 4, .weighted = true, .window = 9}}) {
    SCOPED_TRACE(testing::Message() << test.rate << " " << test.block);
    ExpectConformsInChunks(GetParam(), kLength,
                           [&](TestDevice& device, int chunk) {
                             return ChooseAndAttend(device, test, chunk);
                           });
  }
}

TEST_P(Conformance, ChooseEntriesBreaksTiesDownwardsAndReportsANan) {
  const auto choose = [&](const Values& scores) {
    TestDevice device(GetParam().make(1));
    constexpr int kWidth = 8;
    Values entries(scores.size() * kWidth);
    for (size_t i = 0; i < scores.size(); ++i) entries[i * kWidth] = scores[i];
    const EntryPages index = BlankEntries(device, 1, kWidth, 1);
    const std::array pages = {0};
    device.stream().StoreEntries(device.Put(entries, kWidth),
                                 std::array{SequenceRows{0, 6, 0, pages}},
                                 index);
    const Tensor<int32_t> chosen = device.Blank<int32_t>(1, 3);
    device.stream().ChooseEntries({}, device.Put(Values(kWidth, 1), kWidth),
                                  std::array{SequenceRows{0, 1, 5, pages}},
                                  index, chosen);
    return device.Get(chosen);
  };
  EXPECT_EQ(choose({-1, 2, 2, -3, 2, 4}), (std::vector{1, 2, 5}));
  EXPECT_EQ(choose({1, 2, NAN, 3, 2, 4})[0], -1);
}

}  // namespace
}  // namespace amoeba
