#include "worker/check/kernel_check.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "worker/activations.h"
#include "worker/check/bench.h"
#include "worker/check/trials.h"

namespace amoeba {
namespace {

// A share of the largest result. A difference in the last bit can round an
// input to the next of its 127 steps.
constexpr float kTolerance = 0.02f;

absl::Status Compare(const ModelSpec& spec, const std::vector<Trial>& trials,
                     Backend& gpu, Backend& cpu, float tolerance,
                     std::string_view advice) {
  if (trials.empty()) return absl::OkStatus();
  Arena counter;
  const int head_dim = Activations(spec, 1, counter).limits.head_dim;
  ABSL_ASSIGN_OR_RETURN(Bench tried, Bench::Create(gpu, head_dim));
  ABSL_ASSIGN_OR_RETURN(Bench trusted, Bench::Create(cpu, head_dim));
  for (const auto& [name, run] : trials) {
    tried.Reset();
    trusted.Reset();
    const std::vector<float> found = run(tried);
    ABSL_RETURN_IF_ERROR(tried.stream().Synchronize()).SetPrepend()
        << "the GPU failed in " << name << ": ";
    const std::vector<float> right = run(trusted);
    const auto [least, most] = std::ranges::minmax(right);
    const float bound = tolerance * std::max(most, -least);
    const auto [wrong, wanted] = std::ranges::mismatch(
        found, right,
        [bound](float a, float b) { return std::abs(a - b) <= bound; });
    if (wrong == found.end()) continue;
    return absl::InternalError(absl::StrFormat(
        "for %s, the GPU gives %.9g where the CPU gives %.9g.%s", name, *wrong,
        *wanted, advice));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckKernels(const ModelSpec& spec, Backend& gpu, Backend& judge) {
  return Compare(spec, TrialsFor(spec), gpu, judge, kTolerance,
                 " Its answers would be wrong. Please report this, and use "
                 "--device cpu meanwhile.");
}

absl::Status CheckStandIn(const ModelSpec& spec, Backend& gpu, Backend& cpu) {
  return Compare(spec, QuantisedExpertTrialsFor(spec), gpu, cpu, 0, "");
}

}  // namespace amoeba
