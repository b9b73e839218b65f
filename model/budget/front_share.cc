#include "model/budget/front_share.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/sizes.h"
#include "model/spec/model_spec.h"

namespace amoeba {
namespace {

constexpr int64_t kMiB = 1 << 20;

// Both programs at rest, but for the libraries that they share with the
// workers.
constexpr int64_t kProgramBytes = 14 * kMiB;
// The tokenizer's tables, and each expert's description and placement.
constexpr int64_t kBytesPerToken = 160;
constexpr int64_t kBytesPerExpert = 1024;

constexpr int64_t kLeastAllowance = 32 * kMiB;
// Enough for a request of the largest size beside a hundred ordinary ones.
constexpr int64_t kUsualAllowance = 64 * kMiB;
constexpr int64_t kMostAllowance = 512 * kMiB;

int64_t FixedBytes(const ModelSpec& spec) {
  int64_t experts = 0;
  for (const LayerSpec& layer : spec.layers) {
    experts += std::ssize(layer.ffn.experts);
  }
  return kProgramBytes + kBytesPerToken * spec.vocab_size +
         kBytesPerExpert * experts;
}

// The coordinator keeps the tokens of every KV page that the budget can hold.
int64_t PageTableBytes(int64_t budget) { return budget / 1024; }

int64_t GrowingBytes(int64_t budget) {
  return AllowanceBytes(budget) + PageTableBytes(budget);
}

}  // namespace

int64_t FrontBytes(const ModelSpec& spec, int64_t budget) {
  return FixedBytes(spec) + GrowingBytes(budget);
}

int64_t AllowanceBytes(int64_t budget) {
  return std::max(std::clamp(budget / 4, kLeastAllowance, kUsualAllowance),
                  std::min(budget / 32, kMostAllowance));
}

absl::StatusOr<int64_t> AllowanceWithoutWorkers(const ModelSpec& spec,
                                                int64_t budget) {
  // The other half is for the page tables of workers of unknown size.
  const int64_t bytes = (budget - FixedBytes(spec)) / 2;
  if (bytes >= kLeastAllowance) return std::min(bytes, kMostAllowance);
  return absl::ResourceExhaustedError(
      absl::StrCat("the coordinator needs at least ",
                   (FixedBytes(spec) + 2 * kLeastAllowance) / kMiB + 1,
                   " MiB of host memory, but --host-memory is ",
                   FormatSize(budget), ". Raise it."));
}

int64_t LeastBudget(int64_t needed, int64_t budget) {
  // A budget is rounded down when it is divided among the workers.
  constexpr int64_t kRoundingBytes = 4096;
  const int64_t rest = needed - GrowingBytes(budget) + kRoundingBytes;
  int64_t least = rest;
  while (least < rest + GrowingBytes(least)) least = rest + GrowingBytes(least);
  return least;
}

}  // namespace amoeba
