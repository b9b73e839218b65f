// Mamba-2.

#include <array>

#include "worker/layers/mixers.h"

namespace amoeba {

void Mixers::Mix(const MambaSpec& spec, const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  const int rows = batch.rows();
  const Projection raw = ops_.Project(spec.mixed, rows, buffers.wide);
  const Projection gates = ops_.Project(spec.gate, rows, buffers.values);
  const Projection steps = ops_.Project(spec.time_step, rows, buffers.narrow);
  const Tensor<float> mixed = buffers.queries.As(rows, raw.out.cols);
  const Tensor<float> out = buffers.attended.As(rows, gates.out.cols);

  ops_.ProjectResidual("attention", spec.norm, std::array{raw, gates, steps});
  Convolve(spec.convolution, ops_.weights.table(spec.convolution_bias), 0,
           raw.out, batch, mixed);
  Recur({.key_heads = spec.groups,
         .value_heads = spec.heads,
         .key_dim = spec.key_dim,
         .value_dim = spec.value_dim,
         .decay_rates = ops_.weights.table(spec.decay_rates),
         .skips = ops_.weights.table(spec.skips)},
        mixed, steps.out, steps.out, batch, out);
  ops_.stream.Gate(GateKind::kSilu, gates.out, out);
  const Tensor<float> groups = out.WithCols(out.cols / spec.groups);
  ops_.stream.RmsNorm(groups, buffers.ones.data, ops_.model.norm_epsilon,
                      groups);
  ops_.stream.Gate(GateKind::kPlain,
                   {ops_.weights.table(spec.output_scales), 1, out.cols}, out);
  ops_.AddToResidual(spec.output, out);
}

}  // namespace amoeba
