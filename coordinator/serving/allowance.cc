#include "coordinator/serving/allowance.h"

#include <malloc.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "base/sizes.h"
#include "coordinator/prompt/request_error.h"

namespace amoeba {
namespace {

// In 32nds of the allowance, in the order of `Allowance::Use`.
struct Share {
  int own;
  int most;
};
constexpr auto kShares =
    std::to_array<Share>({{4, 32}, {0, 4}, {2, 4}, {2, 32}, {8, 32}});

// Work of this size leaves many small blocks in the heap, which the next large
// block could not use.
constexpr int64_t kTrimBytes = 8 << 20;

}  // namespace

Allowance::Hold::Hold(Hold&& other) noexcept
    : allowance_(other.allowance_),
      use_(other.use_),
      bytes_(std::exchange(other.bytes_, 0)) {}

absl::Status Allowance::Hold::Resize(int64_t bytes, absl::Duration patience) {
  if (bytes == bytes_) return absl::OkStatus();
  if (use_ == Use::kWork && bytes_ - bytes >= kTrimBytes) malloc_trim(0);
  ABSL_RETURN_IF_ERROR(allowance_->Change(use_, bytes_, bytes, patience));
  bytes_ = bytes;
  return absl::OkStatus();
}

int64_t Allowance::Room(const ByUse& held, Use use) const {
  const int index = static_cast<int>(use);
  int64_t room = (kParts - kHttpParts - kGrpcParts) * part_;
  for (int other = 0; other < kUses; ++other) {
    if (other == index) continue;
    room -= std::max(held[other], kShares[other].own * part_);
  }
  return std::min(room, kShares[index].most * part_) - held[index];
}

int64_t Allowance::Most(Use use) const {
  return Room({}, use) / (use == Use::kOutput ? 2 : 1);
}

absl::Status Allowance::Change(Use use, int64_t from, int64_t to,
                               absl::Duration patience) {
  if (to > Most(use)) {
    return WithPayload(
        absl::OutOfRangeError(absl::StrCat(
            "The request needs ", FormatSize(to),
            " of the server's memory, but the limit is ", FormatSize(Most(use)),
            ". Make it smaller, or raise the server's --host-memory.")),
        kCodePayload, "request_too_large");
  }
  const int index = static_cast<int>(use);
  // Output leaves as much free as it holds. So it is the client that has fallen
  // furthest behind that runs out, and never one that keeps up.
  const int64_t wanted = to - from + (use == Use::kOutput ? to : 0);
  const absl::MutexLock lock(mutex_);
  const auto fits = [&] { return to < from || wanted <= Room(held_, use); };
  if (!fits() && patience > absl::ZeroDuration()) {
    const auto settled = [&] { return fits() || held_[index] == from; };
    ++waiters_[index];
    mutex_.AwaitWithTimeout(absl::Condition(&settled), patience);
    --waiters_[index];
  }
  if (!fits()) {
    return WithPayload(
        absl::ResourceExhaustedError(absl::StrCat(
            "The server's ", FormatSize(kParts * part_),
            " for requests in flight have no room for this one. Try again "
            "later, or raise the server's --host-memory.")),
        kCodePayload, "server_memory_full");
  }
  held_[index] += to - from;
  return absl::OkStatus();
}

int64_t Allowance::held_bytes() const {
  const absl::MutexLock lock(mutex_);
  return std::reduce(held_.begin(), held_.end());
}

bool Allowance::IsAwaited(Use use) const {
  const absl::MutexLock lock(mutex_);
  return waiters_[static_cast<int>(use)] > 0;
}

}  // namespace amoeba
