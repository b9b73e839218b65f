// Gated DeltaNet.

#include <array>

#include "worker/layers/mixers.h"

namespace amoeba {

void Mixers::Mix(const DeltaNetSpec& spec, const StepBatch& batch) {
  const Activations& buffers = ops_.buffers;
  Stream& stream = ops_.stream;
  const int rows = batch.rows();
  const Projection raw = ops_.Project(spec.mixed, rows, buffers.wide);
  const Projection gates = ops_.Project(spec.gate, rows, buffers.values);
  const Projection strengths = ops_.Project(spec.strength, rows, buffers.keys);
  const Projection steps = ops_.Project(spec.time_step, rows, buffers.narrow);
  const Tensor<float> mixed = buffers.queries.As(rows, raw.out.cols);
  const Tensor<float> out = buffers.attended.As(rows, gates.out.cols);

  ops_.ProjectResidual("attention", spec.norm,
                       std::array{raw, gates, strengths, steps});
  Convolve(spec.convolution, nullptr, 0, raw.out, batch, mixed);
  Recur({spec.key_heads, spec.value_heads, spec.key_dim, spec.value_dim,
         spec.tiled_heads, ops_.weights.table(spec.decay_rates)},
        mixed, steps.out, strengths.out, batch, out);
  ops_.Norm(spec.output_norm, out, out);
  stream.Gate(GateKind::kSilu, gates.out, out);
  ops_.AddToResidual(spec.output, out);
}

}  // namespace amoeba
