// What the back ends that compute in host memory have in common.
#ifndef AMOEBA_KERNELS_HOST_STREAM_H_
#define AMOEBA_KERNELS_HOST_STREAM_H_

#include <cstdint>
#include <memory>
#include <span>

#include "kernels/backend.h"

namespace amoeba {

// Memory that becomes resident as it is touched, in huge pages where it can.
absl::StatusOr<Buffer> AllocateHost(int64_t bytes);

// A stream whose ops have run by the time that they return.
class HostStream : public Stream {
 public:
  HostStream();

  void Upload(std::span<const std::byte> from, void* to) final;
  void Download(const void* from, std::span<std::byte> to) final;
  std::shared_ptr<Event> Record() final { return done_; }
  void Wait(std::shared_ptr<Event> event) final { event->Synchronize(); }
  absl::Status Synchronize() final { return absl::OkStatus(); }
  void GatherRows(Tensor<const float> x, std::span<const int32_t> rows,
                  Tensor<float> out) final;

 private:
  std::shared_ptr<Event> done_;
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_HOST_STREAM_H_
