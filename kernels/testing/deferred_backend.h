#ifndef AMOEBA_KERNELS_TESTING_DEFERRED_BACKEND_H_
#define AMOEBA_KERNELS_TESTING_DEFERRED_BACKEND_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "kernels/backend.h"

namespace amoeba {

// Makes a synchronous back end in host memory as asynchronous as the interface
// allows, to expose the missing waits and early reuse that it hides.
//
// Ops are queued, and run on the thread of some later call: when an event or
// `Synchronize` forces them or, as `seed` decides, earlier. A seed that is a
// multiple of 3 runs nothing early unless `Event::Done` is polled. Fresh
// memory, freed memory and the target of an unfinished `Download` hold bytes of
// 0xff, which are NaN in every float format.
//
// Correct code gets the same bits as from `inner`, for every seed.
std::unique_ptr<Backend> MakeDeferredBackend(std::unique_ptr<Backend> inner,
                                             uint64_t seed);

// The same, posing as a device with `capacity` bytes of its own. The host dies
// if it touches them, and so does an op that is given host memory in their
// place, or an `UploadPinned` from memory that is not pinned.
std::unique_ptr<Backend> MakeDeferredDevice(std::unique_ptr<Backend> inner,
                                            uint64_t seed,
                                            int64_t capacity = int64_t{4}
                                                               << 30);

// What `Stream::native_handle` points to, for a fake of a device's library.
class DeferredHandle {
 public:
  virtual ~DeferredHandle() = default;

  // Queues `kernel`, which may block, and returns without running any op.
  virtual void Launch(std::function<void()> kernel) = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_TESTING_DEFERRED_BACKEND_H_
