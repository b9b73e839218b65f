#include "kernels/testing/guarded_memory.h"

#include <glog/logging.h>
#include <sys/mman.h>

#include <iterator>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/host_stream.h"

namespace amoeba {

absl::StatusOr<Buffer> GuardedMemory::Allocate(int64_t bytes) {
  const absl::MutexLock lock(mutex_);
  if (used_ + bytes > capacity_) {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of memory: ", bytes, " bytes wanted, ",
                     capacity_ - used_, " free"));
  }
  ABSL_ASSIGN_OR_RETURN(Buffer buffer, AllocateHost(bytes));
  used_ += bytes;
  buffers_[buffer.get()] = bytes;
  Protect(buffer.get(), bytes);
  return Buffer(buffer.release(),
                [this, bytes, unmap = buffer.get_deleter()](std::byte* data) {
                  const absl::MutexLock lock(mutex_);
                  used_ -= bytes;
                  buffers_.erase(data);
                  unmap(data);
                });
}

DeviceMemory GuardedMemory::usage() const {
  const absl::MutexLock lock(mutex_);
  return {.total = capacity_, .free = capacity_ - used_};
}

bool GuardedMemory::Holds(const void* data, int64_t bytes) const {
  const auto* first = static_cast<const std::byte*>(data);
  const absl::MutexLock lock(mutex_);
  const auto after = buffers_.upper_bound(first);
  if (after == buffers_.begin()) return false;
  const auto& [start, size] = *std::prev(after);
  return first + bytes <= start + size;
}

void GuardedMemory::AddUsers(int count) {
  const absl::MutexLock lock(mutex_);
  const bool was_open = users_ > 0;
  users_ += count;
  if (was_open == (users_ > 0)) return;
  for (const auto& [data, bytes] : buffers_) Protect(data, bytes);
}

void GuardedMemory::Protect(std::byte* data, int64_t bytes) const {
  const int rights = users_ > 0 ? PROT_READ | PROT_WRITE : PROT_NONE;
  PCHECK(mprotect(data, bytes, rights) == 0);
}

}  // namespace amoeba
