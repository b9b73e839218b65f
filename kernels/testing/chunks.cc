#include "kernels/testing/chunks.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <numeric>
#include <vector>

namespace amoeba {

Tensor<float> PickFromBoth(TestDevice& device, Tensor<float> from, int first,
                           int rows) {
  std::vector<int32_t> picks(size_t{2} * rows);
  std::iota(picks.begin(), picks.begin() + rows, first);
  std::iota(picks.begin() + rows, picks.end(), from.rows / 2 + first);
  const Tensor<float> to = device.Blank(2 * rows, from.cols);
  device.stream().GatherRows(from, picks, to);
  return to;
}

Values InChunks(TestDevice& device, int length, int chunk,
                const std::function<Tensor<float>(int, int)>& step) {
  std::array<Values, 2> results;
  for (int first = 0; first < length; first += chunk) {
    const int rows = std::min(chunk, length - first);
    const Tensor<float> out = step(first, rows);
    for (int i = 0; i < 2; ++i) {
      std::ranges::copy(device.Get(out.Rows(i * rows, rows)),
                        std::back_inserter(results[i]));
    }
  }
  std::ranges::copy(results[1], std::back_inserter(results[0]));
  return results[0];
}

void ExpectConformsInChunks(
    const BackendUnderTest& backend, int length,
    const std::function<Values(TestDevice&, int)>& run) {
  ExpectConforms(backend, kRounding,
                 [&](TestDevice& device) { return run(device, length); });
  const auto chunked = [&](int chunk) {
    TestDevice device(backend.make(2));
    return run(device, chunk);
  };
  const Values whole = chunked(length);
  for (const int chunk : {1, 2, 5})
    EXPECT_TRUE(chunked(chunk) == whole) << chunk;
}

}  // namespace amoeba
