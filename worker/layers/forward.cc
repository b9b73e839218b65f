#include "worker/layers/forward.h"

#include <algorithm>

#include "absl/status/status_macros.h"

namespace amoeba {

Forward::Forward(LayerOps ops, std::byte* kv_pool, ExpertCache& cache)
    : ops_(std::move(ops)),
      peers_(ops_.model, ops_.buffers, ops_.stream),
      residual_(ops_),
      positions_(ops_),
      mixers_(ops_, positions_, kv_pool),
      ffn_(ops_, cache),
      head_(ops_) {
  ops_.peers = &peers_;
}

absl::StatusOr<std::vector<SampledToken>> Forward::Run(
    const StepPlan& plan, const StepContext& context) {
  const ModelSpec& model = ops_.model;
  const ModelPart& part = model.part;
  ops_.importance = context.importance;
  peers_.StartStep(context.communicator);
  // Tensor ranks must keep the same rows, though only one may have a drafter.
  keeps_rows_ =
      part.tensor_size == 1
          ? model.keeps_states
          : std::ranges::any_of(plan.chunks, [](const SequenceChunk& chunk) {
              return chunk.draft_order.has_value();
            });
  if (!plan.rank_source_rows.empty()) {
    ABSL_RETURN_IF_ERROR(Encode(plan, context));
  }
  std::vector<SampledToken> samples;
  if (!part.is_last_stage() && part.end_layer <= model.encoder_layers())
    return samples;

  batch_.FormForDecoder(plan, mixers_.groups());
  const auto logit_rows = static_cast<int>(batch_.logit_rows.size());
  const bool decodes_alone = plan.rank_rows.size() == 1 &&
                             part.team_size() == 1 &&
                             logit_rows == batch_.rows();
  ops_.stream.ExpectRepeats(ffn_.Start(decodes_alone ? logit_rows : 0));
  ABSL_RETURN_IF_ERROR(RunLayers(model.encoder_layers(),
                                 static_cast<int>(model.layers.size()),
                                 plan.rank_rows, context));
  if (!part.is_last_stage()) return samples;
  if (model.keeps_states && keeps_rows_ && batch_.rows() > 0) KeepStates();
  if (keeps_rows_ && logit_rows < batch_.rows())
    residual_.Keep(batch_.logit_rows);
  residual_.Finish();
  ABSL_ASSIGN_OR_RETURN(samples, head_.Run(plan, logit_rows, context));
  ABSL_RETURN_IF_ERROR(ffn_.Finish(context));
  return samples;
}

// Every stage gets the encoder's output, for the decoder layers that it has.
absl::Status Forward::Encode(const StepPlan& plan, const StepContext& context) {
  const EncoderSpec& encoder = *ops_.model.encoder;
  batch_.FormForEncoder(plan);
  ffn_.Start(0);
  ABSL_RETURN_IF_ERROR(
      RunLayers(0, encoder.layers, plan.rank_source_rows, context));
  if (batch_.rows() == 0) return absl::OkStatus();
  const Tensor<float> encoded =
      ops_.NormResidual("encoder's end", encoder.final_norm, batch_.rows());
  for (ops_.layer = encoder.layers; ops_.layer < std::ssize(ops_.model.layers);
       ++ops_.layer) {
    if (ops_.model.part.Has(ops_.layer)) mixers_.StoreSource(batch_, encoded);
  }
  return peers_.status();
}

void Forward::KeepStates() {
  const Activations& buffers = ops_.buffers;
  ops_.Norm(ops_.model.final_norm, buffers.residual.Rows(0, batch_.rows()),
            buffers.states.Rows(0, batch_.rows()));
}

void Forward::JoinStates(const PredictorSpec& predictor,
                         Tensor<const float> states) {
  const Activations& buffers = ops_.buffers;
  const int hidden = states.cols;
  const Tensor<float> normed = buffers.normed.Rows(0, states.rows);
  const Tensor<float> both = buffers.wide.As(states.rows, 2 * hidden);
  // First, since the states may be what the head has left in `normed`.
  ops_.Norm(predictor.state_norm, states, normed);
  ops_.stream.CopyColumns(normed, 0, both, hidden, hidden);
  ops_.Norm(predictor.embedding_norm, buffers.residual.Rows(0, states.rows),
            normed);
  ops_.stream.CopyColumns(normed, 0, both, 0, hidden);
  ops_.Apply(predictor.projection, both, buffers.residual);
}

void Forward::StartRows(int first, const StepContext& context) {
  const ModelSpec& model = ops_.model;
  const int rows = batch_.rows();
  const bool embeds = model.part.Has(first);
  if (rows > 0) positions_.Start(batch_.sequences());
  if (rows > 0 && embeds) {
    const Tensor<float> embedded = ops_.buffers.residual.Rows(0, rows);
    peers_.Embed(ops_.weights.matrix(model.embedding), batch_.tokens, embedded);
    positions_.AddSinusoids(embedded);
    if (model.predictor) JoinStates(*model.predictor, context.states);
  }
  residual_.Start(batch_.tokens);
  if (!embeds) peers_.Receive(rows);
}

absl::Status Forward::RunLayers(int first, int end,
                                std::span<const int32_t> rank_rows,
                                const StepContext& context) {
  const ModelSpec& model = ops_.model;
  const int rows = batch_.rows();
  StartRows(first, context);
  // Once the last layer's state is stored, only rows that need logits matter.
  const auto drops_rows = [&](int layer) {
    return layer == std::ssize(model.layers) - 1 && !keeps_rows_ &&
           std::ssize(batch_.logit_rows) < rows;
  };
  for (ops_.layer = first; ops_.layer < end; ++ops_.layer) {
    if (!model.part.Has(ops_.layer)) continue;
    ABSL_RETURN_IF_ERROR(peers_.status());
    const LayerSpec& layer = model.layers[ops_.layer];
    residual_.Open(layer.after_mixer);
    if (rows > 0) mixers_.Run(batch_);
    residual_.Close(layer.after_mixer);
    if (drops_rows(ops_.layer)) residual_.Keep(batch_.logit_rows);
    const bool goes_on = ops_.layer + 1 < end && !drops_rows(ops_.layer + 1);
    residual_.Open(layer.after_ffn);
    ABSL_RETURN_IF_ERROR(ffn_.Run(residual_.rows(), goes_on, batch_.sequences(),
                                  rank_rows, context));
    residual_.Close(layer.after_ffn);
    ABSL_RETURN_IF_ERROR(context.on_progress());
  }
  ops_.layer = -1;
  if (!model.part.is_last_stage()) peers_.SendOn(rows);
  return peers_.status();
}

}  // namespace amoeba
