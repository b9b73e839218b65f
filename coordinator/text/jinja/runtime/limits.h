#ifndef AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_LIMITS_H_
#define AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_LIMITS_H_

#include <cstdint>

namespace amoeba::jinja {

inline constexpr int64_t kMaxSourceBytes = 1 << 20;
// Blocks and brackets inside each other.
inline constexpr int kMaxSyntaxDepth = 100;
// Operators, filters and subscripts applied to each other's results.
inline constexpr int kMaxExpressionHeight = 400;
// Blocks and expressions being evaluated at once, across macro calls.
inline constexpr int kMaxEvaluationDepth = 1500;
// A step is one statement, one expression, one item or `kBytesPerStep` of text.
inline constexpr int64_t kMaxSteps = 20'000'000;
inline constexpr int64_t kBytesPerStep = 64;
// Any one string, the output included.
inline constexpr int64_t kMaxTextBytes = 32 << 20;
// A list or dictionary with all that it holds, counted like steps.
inline constexpr int64_t kMaxValueWeight = 2'000'000;
inline constexpr int kMaxValueDepth = 200;
// A template may quote a whole request in its error.
inline constexpr int64_t kMaxMessageCharacters = 1000;
// The limit of Jinja's own sandbox.
inline constexpr int64_t kMaxRangeLength = 100'000;

}  // namespace amoeba::jinja

#endif  // AMOEBA_COORDINATOR_TEXT_JINJA_RUNTIME_LIMITS_H_
