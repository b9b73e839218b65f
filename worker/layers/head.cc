#include "worker/layers/head.h"

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"

namespace amoeba {

Head::Head(const LayerOps& ops)
    : ops_(ops),
      sampler_(ops.model.vocab_size),
      edits_(ops.buffers.logits.rows),
      results_(ops.buffers.logits.rows),
      logits_(ops.buffers.logits.rows) {}

absl::StatusOr<std::vector<SampledToken>> Head::Run(
    const StepPlan& plan, int rows, const StepContext& context) {
  std::vector<SampledToken> samples;
  if (rows == 0) return samples;
  ops_.NormResidual("head", ops_.model.final_norm, rows);
  requests_.clear();
  for (const SequenceChunk& chunk : plan.chunks) {
    for (const LogitRow& row : chunk.logit_rows) {
      if (requests_.size() == results_.size()) {
        ABSL_RETURN_IF_ERROR(Flush(samples));
        ABSL_RETURN_IF_ERROR(context.on_progress());
      }
      const size_t i = requests_.size();
      logits_[i].resize(chunk.sampling.logits_digest ? ops_.model.vocab_size
                                                     : 0);
      requests_.push_back(sampler_.Request(chunk, row, edits_[i]));
    }
  }
  ABSL_RETURN_IF_ERROR(Flush(samples));
  if (!ops_.model.part.samples()) samples.clear();
  return samples;
}

absl::Status Head::Flush(std::vector<SampledToken>& samples) {
  const ModelSpec& model = ops_.model;
  Stream& stream = ops_.stream;
  const int rows = static_cast<int>(requests_.size());
  const Tensor<float> logits = ops_.buffers.logits.Rows(0, rows);
  const Tensor<SampleResult> results = ops_.buffers.samples.Rows(0, rows);
  const Projection head = {
      ops_.weights.matrix(model.head ? *model.head : model.embedding), logits,
      ops_.weights.table(model.head_bias)};
  stream.MatMul(
      ops_.buffers.normed.Rows(static_cast<int>(samples.size()), rows),
      ops_.peers->Redirect({&head, 1}));
  ops_.peers->Gather(Peers::To::kFirst);
  ABSL_RETURN_IF_ERROR(ops_.peers->status());
  if (!model.part.samples()) {
    samples.resize(samples.size() + rows);
    requests_.clear();
    return absl::OkStatus();
  }
  if (model.logit_cap > 0) stream.Cap(model.logit_cap, logits);
  ops_.Observe("logits", logits);
  for (int i = 0; i < rows; ++i) {
    if (logits_[i].empty()) continue;
    stream.Download(logits.Row(i),
                    std::as_writable_bytes(std::span(logits_[i])));
  }
  stream.Sample(logits, model.logit_scale, requests_, results);
  stream.Download(results.data,
                  std::as_writable_bytes(std::span(results_).first(rows)));
  ABSL_RETURN_IF_ERROR(stream.Synchronize());

  for (int i = 0; i < rows; ++i) {
    samples.push_back(sampler_.Read(requests_[i], results_[i]));
    samples.back().logits_digest = static_cast<uint32_t>(
        absl::ComputeCrc32c({reinterpret_cast<const char*>(logits_[i].data()),
                             logits_[i].size() * sizeof(float)}));
  }
  requests_.clear();
  return absl::OkStatus();
}

}  // namespace amoeba
