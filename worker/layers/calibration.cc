#include "worker/layers/calibration.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/scalar_activation.h"

namespace amoeba {

void AddImportance(Stream& stream, Tensor<const float> x,
                   std::span<float> sums) {
  stream.Record()->Synchronize();
  for (int row = 0; row < x.rows; ++row) {
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] += x.Row(row)[i] * x.Row(row)[i];
  }
}

absl::Status AddImportance(Backend& backend, Stream& stream,
                           const Activation& activation, Tensor<const float> x,
                           const ExpertGroup& group,
                           ImportanceFile::Expert sums) {
  constexpr size_t kRowsAtOnce = 16;  // So that the buffers need no planning.
  const auto width = static_cast<int>(sums.inner.size());
  const bool has_gate = group.weights.gate.data != nullptr;
  const int count = has_gate ? 2 : 1;
  std::array matrices = {group.weights.up, group.weights.gate};
  std::array<Buffer, 2> packed;
  for (int i = 0; i < count && group.weights.form == ExpertWeights::kReadOnly;
       ++i) {
    ABSL_ASSIGN_OR_RETURN(packed[i],
                          backend.Allocate(matrices[i].shape.packed_bytes()));
    backend.PackWeights(matrices[i].shape, matrices[i].data, packed[i].get());
    matrices[i].data = packed[i].get();
  }
  std::vector<float> memory(kRowsAtOnce * (x.cols + 2 * width));
  for (size_t first = 0; first < group.in_rows.size(); first += kRowsAtOnce) {
    const std::span picks = group.in_rows.subspan(
        first, std::min(kRowsAtOnce, group.in_rows.size() - first));
    const auto rows = static_cast<int>(picks.size());
    const Tensor<float> inputs = {memory.data(), rows, x.cols};
    const Tensor<float> up = {inputs.data + inputs.size(), rows, width};
    const Tensor<float> gate = {up.data + up.size(), rows, width};
    const Projection both[] = {{matrices[0], up, group.biases.up},
                               {matrices[1], gate, group.biases.gate}};
    stream.GatherRows(x, picks, inputs);
    // One at a time, since their types may differ.
    for (int i = 0; i < count; ++i) stream.MatMul(inputs, {&both[i], 1});
    ABSL_RETURN_IF_ERROR(stream.Synchronize());
    AddImportance(stream, inputs, sums.inputs);
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < width; ++i) {
        const double inner =
            has_gate ? Activate(activation, gate.Row(row)[i], up.Row(row)[i])
                     : Activate(activation.kind, up.Row(row)[i]);
        sums.inner[i] += static_cast<float>(inner * inner);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace amoeba
