#ifndef AMOEBA_KERNELS_TESTING_CHUNKS_H_
#define AMOEBA_KERNELS_TESTING_CHUNKS_H_

#include <functional>

#include "kernels/testing/conformance.h"
#include "kernels/testing/test_device.h"

namespace amoeba {

// Rows `first` to `first + rows` of each half of `from`.
Tensor<float> PickFromBoth(TestDevice& device, Tensor<float> from, int first,
                           int rows);

// Calls `step(first, rows)` for two sequences of `length`, `chunk` rows at a
// time, and puts what it returns in the order of an unbroken run.
Values InChunks(TestDevice& device, int length, int chunk,
                const std::function<Tensor<float>(int, int)>& step);

// `run(device, chunk)` conforms, and has the same bits for shorter chunks.
void ExpectConformsInChunks(const BackendUnderTest& backend, int length,
                            const std::function<Values(TestDevice&, int)>& run);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_TESTING_CHUNKS_H_
