#include "kernels/testing/conformance.h"

#include <algorithm>
#include <cmath>

namespace amoeba {

void ExpectConforms(const BackendUnderTest& backend, float tolerance,
                    const std::function<Values(TestDevice&)>& op) {
  TestDevice reference(MakeReferenceBackend(backend.bf16_inputs));
  TestDevice single(backend.make(1));
  TestDevice threaded(backend.make(3));
  const Values expected = op(reference);
  const Values actual = op(single);
  ASSERT_EQ(actual.size(), expected.size());
  float largest = 0;
  for (const float value : expected)
    largest = std::max(largest, std::abs(value));
  ASSERT_GT(largest, 0);
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_NEAR(actual[i], expected[i], tolerance * largest) << "at " << i;
  }
  EXPECT_TRUE(op(threaded) == actual) << "the thread count changed the bits";
}

}  // namespace amoeba
