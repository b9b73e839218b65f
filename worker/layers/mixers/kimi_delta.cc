// Kimi's delta attention.

#include <array>

#include "worker/layers/mixers.h"

namespace amoeba {

void Mixers::Mix(const KimiDeltaSpec& spec, const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  const int rows = batch.rows();
  const int width = spec.heads * spec.head_dim;
  const std::array raw = {
      ops_.Project(spec.projections[0], rows, buffers.attended),
      ops_.Project(spec.projections[1], rows, buffers.keys),
      ops_.Project(spec.projections[2], rows, buffers.values)};
  const Projection strengths =
      ops_.Project(spec.strength, rows, buffers.narrow);
  ops_.ProjectResidual("attention", spec.norm,
                       std::array{raw[0], raw[1], raw[2], strengths});

  const Tensor<float> mixed = buffers.queries.As(rows, 3 * width);
  const Tensor<float> convolved = buffers.wide.As(rows, width);
  for (int i = 0; i < 3; ++i) {
    Convolve(spec.convolutions[i], nullptr, i, raw[i].out, batch, convolved);
    ops_.stream.CopyColumns(convolved, 0, mixed, i * width, width);
  }
  const auto by_low_rank = [&](const LinearSpec& down, const LinearSpec& up) {
    return ops_.Apply(
        up, ops_.Apply(down, buffers.normed.Rows(0, rows), buffers.wide),
        buffers.keys);
  };
  const Tensor<float> out = buffers.attended.As(rows, width);
  Recur({.key_heads = spec.heads,
         .value_heads = spec.heads,
         .key_dim = spec.head_dim,
         .value_dim = spec.head_dim,
         .decay_rates = ops_.weights.table(spec.decay_rates),
         .steps_by_key = true},
        mixed, by_low_rank(spec.time_step_down, spec.time_step), strengths.out,
        batch, out);
  ops_.Norm(spec.output_norm, out, out);
  ops_.stream.Gate(GateKind::kSigmoid, by_low_rank(spec.gate_down, spec.gate),
                   out);
  ops_.AddToResidual(spec.output, out);
}

}  // namespace amoeba
