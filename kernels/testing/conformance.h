// The tests that every back end must pass: each op agrees with the reference,
// and gives a row the same bits whatever runs beside it and on how many
// threads.
#ifndef AMOEBA_KERNELS_TESTING_CONFORMANCE_H_
#define AMOEBA_KERNELS_TESTING_CONFORMANCE_H_

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/reference/backend.h"
#include "kernels/testing/test_device.h"

namespace amoeba {

struct BackendUnderTest {
  std::string name;
  std::function<std::unique_ptr<Backend>(int threads)> make;
  Bf16Inputs bf16_inputs = Bf16Inputs::kWhole;

  friend std::ostream& operator<<(std::ostream& out,
                                  const BackendUnderTest& it) {
    return out << it.name;
  }
};

// Instantiate it with INSTANTIATE_TEST_SUITE_P.
class Conformance : public testing::TestWithParam<BackendUnderTest> {};

using Values = std::vector<float>;

// Single-precision sums of up to a thousand terms, in another order.
inline constexpr float kRounding = 1e-5f;

// Runs `op` on the back end, with one thread and with three, and on the
// reference. `tolerance` is a share of the largest result.
void ExpectConforms(const BackendUnderTest& backend, float tolerance,
                    const std::function<Values(TestDevice&)>& op);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_TESTING_CONFORMANCE_H_
