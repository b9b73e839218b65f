// Linked only under ThreadSanitizer, which cannot see into the packaged Abseil
// and would take all that an absl::Mutex guards for races. These definitions
// are hidden, so the libraries' own mutexes keep the real ones.
#include <atomic>
#include <cstdint>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"

namespace absl {
ABSL_NAMESPACE_BEGIN

#ifdef ABSL_HAVE_THREAD_SANITIZER
void Mutex::Dtor() {}  // Inline in other builds, so the library lacks it.
#endif

bool Mutex::try_lock() {
  return mu_.exchange(1, std::memory_order_acquire) == 0;
}

void Mutex::lock() {
  while (!try_lock()) SleepFor(Microseconds(10));
}

void Mutex::unlock() { mu_.store(0, std::memory_order_release); }

bool Mutex::AwaitCommon(const Condition& cond,
                        synchronization_internal::KernelTimeout t) {
  const int64_t deadline = t.MakeAbsNanos();
  while (!cond.Eval()) {
    if (GetCurrentTimeNanos() >= deadline) return false;
    unlock();
    SleepFor(Microseconds(10));
    lock();
  }
  return true;
}

// Wakes without a signal, as any condition variable may.
bool CondVar::WaitCommon(Mutex* mutex,
                         synchronization_internal::KernelTimeout /*t*/) {
  mutex->unlock();
  SleepFor(Microseconds(100));
  mutex->lock();
  return false;
}

ABSL_NAMESPACE_END
}  // namespace absl
