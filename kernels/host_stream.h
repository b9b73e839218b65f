// What the back ends that compute in host memory have in common.
#ifndef AMOEBA_KERNELS_HOST_STREAM_H_
#define AMOEBA_KERNELS_HOST_STREAM_H_

#include <cstdint>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "kernels/backend.h"
#include "kernels/row_sampler.h"

namespace amoeba {

// Memory that becomes resident as it is touched, in huge pages where it can.
absl::StatusOr<Buffer> AllocateHost(int64_t bytes);
// Part of such memory is no longer resident, and loses its contents.
void ReleaseHost(std::span<std::byte> part);

// A stream whose ops have run by the time that they return.
class HostStream : public Stream {
 public:
  HostStream();

  void Upload(std::span<const std::byte> from, void* to) final;
  void UploadPinned(std::span<const std::byte> from, void* to) final {
    Upload(from, to);
  }
  void Download(const void* from, std::span<std::byte> to) final;
  std::shared_ptr<Event> Record() final { return done_; }
  void Wait(std::shared_ptr<Event> event) final { event->Synchronize(); }
  absl::Status Synchronize() final { return absl::OkStatus(); }
  void GatherRows(Tensor<const float> x, std::span<const int32_t> rows,
                  Tensor<float> out) final;
  void CopyColumns(Tensor<const float> from, int from_col, Tensor<float> to,
                   int to_col, int count) final;
  void Narrow(Tensor<const float> x, int block, Tensor<float> out) final;
  void Widen(Tensor<const float> narrow, int block, Tensor<float> to,
             int to_col) final;
  void Sample(Tensor<float> logits, float scale,
              std::span<const SampleRequest> requests,
              Tensor<SampleResult> results) final;
  void RunChosenExperts(const Activation& activation, Tensor<const float> x,
                        const ExpertBank& bank, Tensor<const int32_t> choices,
                        Tensor<float> parts,
                        const std::optional<WeightedSum>& sum) final;
  void Fill(float value, Tensor<float> x) final;
  void StoreEntries(Tensor<const float> x, const SequenceBatch& batch,
                    const EntryPages& pages) final;
  void Pool(const PoolParams& params, const SequenceBatch& batch,
            std::span<const StateUpdate> states) final;
  void ReadStreams(const StreamMix& mix, Tensor<float> out) final;
  void WriteStreams(const StreamMix& mix, Tensor<const float> delta) final;

 protected:
  // Calls `task` with each number below `count`, perhaps on several threads.
  virtual void RunTasks(int count, absl::FunctionRef<void(int)> task) {
    for (int i = 0; i < count; ++i) task(i);
  }

 private:
  RowSampler sampler_;
  std::shared_ptr<Event> done_;
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_HOST_STREAM_H_
