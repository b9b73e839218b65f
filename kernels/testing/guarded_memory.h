#ifndef AMOEBA_KERNELS_TESTING_GUARDED_MEMORY_H_
#define AMOEBA_KERNELS_TESTING_GUARDED_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <map>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "kernels/backend.h"

namespace amoeba {

// Host memory that poses as a device's own: to touch it while it is closed is a
// segmentation fault. Safe to use from any thread, and outlives its buffers.
class GuardedMemory {
 public:
  explicit GuardedMemory(int64_t capacity) : capacity_(capacity) {}

  absl::StatusOr<Buffer> Allocate(int64_t bytes);

  // Opens all buffers while it lasts. These may nest.
  class Access {
   public:
    explicit Access(GuardedMemory* memory) : memory_(memory) {
      if (memory_ != nullptr) memory_->AddUsers(1);
    }
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;
    ~Access() {
      if (memory_ != nullptr) memory_->AddUsers(-1);
    }

   private:
    GuardedMemory* const memory_;
  };

  DeviceMemory usage() const;

  // Whether the bytes lie within one buffer.
  bool Holds(const void* data, int64_t bytes) const;

 private:
  void AddUsers(int count);
  void Protect(std::byte* data, int64_t bytes) const;

  const int64_t capacity_;
  mutable absl::Mutex mutex_;
  std::map<std::byte*, int64_t, std::less<>> buffers_;  // Their sizes.
  int64_t used_ = 0;
  int users_ = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_TESTING_GUARDED_MEMORY_H_
