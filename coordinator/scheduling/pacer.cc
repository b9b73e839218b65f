#include "coordinator/scheduling/pacer.h"

#include <algorithm>

namespace amoeba {
namespace {

// Until a step has been timed. Smaller steps mostly measure the reading of the
// weights.
constexpr double kFirstWork = 32;
constexpr double kLeastWork = 16;
constexpr double kKept = 0.5;

}  // namespace

double Pacer::Allowance(bool company) const {
  constexpr double kEndless = std::numeric_limits<double>::infinity();
  const double micros = company ? pace_ : std::max(pace_, undisturbed_);
  if (pace_ == 0 || micros == kEndless) return kEndless;
  const double each = micros_per_work_.ValueOr(0);
  if (each == 0) return kFirstWork;
  return std::max(kLeastWork, std::max(micros - stall_, stall_ / 2) / each);
}

bool Pacer::Overruns(double work, int64_t micros) const {
  const double paced = Allowance(/*company=*/true);
  if (work <= 2 * paced) return false;
  const double each = micros_per_work_.ValueOr(0);
  const auto elapsed = static_cast<double>(micros);
  if (each == 0) return elapsed > pace_ / 2;
  // A step that is long overdue says that the estimate is wrong.
  const double expected = stall_ + work * each;
  return std::max(expected - elapsed, elapsed - 1.5 * expected) >
         stall_ + paced * each;
}

void Pacer::ObservePrefill(double work, int64_t micros, int64_t stall_micros) {
  ObserveDecode(micros);
  if (work < kLeastWork || micros <= stall_micros) return;
  micros_per_work_.Add(static_cast<double>(micros - stall_micros) / work, 1,
                       kKept);
  stall_ = static_cast<double>(stall_micros);
}

}  // namespace amoeba
