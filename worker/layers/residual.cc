#include "worker/layers/residual.h"

namespace amoeba {

void Residual::Start(std::span<const int32_t> tokens) {
  const Activations& buffers = ops_.buffers;
  ops_.tokens = tokens;
  if (rows() == 0) return;
  if (buffers.ones.cols > 0) ops_.stream.Fill(1, buffers.ones);
  for (int col = 0; col < buffers.streams.cols; col += ops_.model.hidden) {
    ops_.stream.CopyColumns(buffers.residual.Rows(0, rows()), 0,
                            buffers.streams.Rows(0, rows()), col,
                            ops_.model.hidden);
  }
}

void Residual::Open(const JoinSpec& join) {
  const bool apart = join.norm || join.streams;
  ops_.sums = apart ? ops_.buffers.result : ops_.buffers.residual;
  if (!apart || rows() == 0) return;
  if (join.streams) ReadStreams(*join.streams);
  ops_.stream.Fill(0, ops_.sums.Rows(0, rows()));
}

void Residual::Close(const JoinSpec& join) {
  if (rows() == 0) return;
  const Tensor<float> result = ops_.sums.Rows(0, rows());
  const Tensor<float> residual = ops_.buffers.residual.Rows(0, rows());
  if (join.norm) ops_.Norm(*join.norm, result, result);
  if (join.streams) return ops_.stream.WriteStreams(Mix(*join.streams), result);
  if (join.norm) ops_.stream.AddScaled(result, 1, residual);
  if (join.scale)
    ops_.stream.Gate(GateKind::kPlain, {ops_.weights.table(join.scale), 1, 1},
                     residual);
}

void Residual::Keep(std::span<const int32_t> rows) {
  kept_tokens_.clear();
  for (const int32_t row : rows) kept_tokens_.push_back(ops_.tokens[row]);
  ops_.tokens = kept_tokens_;
  if (rows.empty()) return;
  const Activations& buffers = ops_.buffers;
  const Tensor<float> all =
      ops_.model.streams ? buffers.streams : buffers.residual;
  const Tensor<float> kept =
      (ops_.model.streams ? buffers.normed_streams : buffers.normed)
          .Rows(0, this->rows());
  ops_.stream.GatherRows(all, rows, kept);
  // Swapping the buffers would spoil the graphs of later steps.
  ops_.stream.CopyColumns(kept, 0, all.Rows(0, kept.rows), 0, all.cols);
}

void Residual::Finish() {
  if (ops_.model.streams && rows() > 0) ReadStreams(ops_.model.streams->last);
}

StreamMix Residual::Mix(const StreamMixSpec& spec) const {
  const StreamsSpec& streams = *ops_.model.streams;
  return {ops_.buffers.stream_logits.As(rows(), spec.logits.outputs()),
          ops_.weights.table(spec.scales),
          ops_.weights.table(spec.biases),
          streams.epsilon,
          streams.iterations,
          streams.count,
          ops_.buffers.streams.Rows(0, rows())};
}

void Residual::ReadStreams(const StreamMixSpec& spec) {
  const Activations& buffers = ops_.buffers;
  const StreamMix mix = Mix(spec);
  const Projection logits =
      ops_.Project(spec.logits, rows(), buffers.stream_logits);
  ops_.stream.NormMatMul(mix.streams,
                         {buffers.ones.data, ops_.model.norm_epsilon},
                         buffers.normed_streams.Rows(0, rows()), {&logits, 1});
  ops_.stream.ReadStreams(mix, buffers.residual.Rows(0, rows()));
}

}  // namespace amoeba
