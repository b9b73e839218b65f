#include "kernels/host_stream.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"

namespace amoeba {
namespace {

class DoneEvent final : public Event {
 public:
  bool Done() override { return true; }
  void Synchronize() override {}
};

}  // namespace

absl::StatusOr<Buffer> AllocateHost(int64_t bytes) {
  const size_t size = std::max<int64_t>(bytes, 1);
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot allocate ", bytes,
                                                   " bytes of host memory"));
  }
  madvise(memory, size, MADV_HUGEPAGE);  // Only a hint.
  return Buffer(static_cast<std::byte*>(memory),
                [size](std::byte* data) { munmap(data, size); });
}

HostStream::HostStream() : done_(std::make_shared<DoneEvent>()) {}

void HostStream::Upload(std::span<const std::byte> from, void* to) {
  std::ranges::copy(from, static_cast<std::byte*>(to));
}

void HostStream::Download(const void* from, std::span<std::byte> to) {
  std::copy_n(static_cast<const std::byte*>(from), to.size(), to.begin());
}

void HostStream::GatherRows(Tensor<const float> x,
                            std::span<const int32_t> rows, Tensor<float> out) {
  for (int i = 0; i < out.rows; ++i) {
    std::copy_n(x.Row(rows[i]), x.cols, out.Row(i));
  }
}

void HostStream::CopyColumns(Tensor<const float> from, int from_col,
                             Tensor<float> to, int to_col, int count) {
  for (int row = 0; row < to.rows; ++row) {
    std::copy_n(from.Row(row) + from_col, count, to.Row(row) + to_col);
  }
}

void HostStream::Sample(Tensor<float> logits, float scale,
                        std::span<const SampleRequest> requests,
                        Tensor<SampleResult> results) {
  for (int row = 0; row < logits.rows; ++row) {
    if (scale != 1) {
      for (float& logit : logits.RowSpan(row)) logit *= scale;
    }
    results.data[row] = sampler_.Sample(requests[row], logits.RowSpan(row));
  }
}

void HostStream::RunChosenExperts(const Activation& activation,
                                  Tensor<const float> x, const ExpertBank& bank,
                                  Tensor<const int32_t> choices,
                                  Tensor<float> parts,
                                  const std::optional<WeightedSum>& sum) {
  std::vector<int32_t> all(choices.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<ExpertGroup> groups;
  for (const int32_t& part : all) {
    const int32_t expert = choices.data[part];
    if (bank.slots[expert] < 0) continue;
    ExpertGroup group = {
        bank.first, {&all[part / choices.cols], 1}, {&part, 1}};
    for (Matrix* matrix :
         {&group.weights.gate, &group.weights.up, &group.weights.down}) {
      if (matrix->data) matrix->data += bank.slots[expert] * bank.slot_bytes;
    }
    if (bank.biases != nullptr) group.biases = bank.biases[expert];
    groups.push_back(group);
  }
  RunExperts(activation, x, groups, parts);
  if (sum) Combine(parts, all, sum->weights, sum->scale, sum->x);
}

}  // namespace amoeba
