#include "worker/layers/layer_ops.h"

#include <array>

#include "absl/strings/str_cat.h"

namespace amoeba {

void LayerOps::Observe(std::string_view name,
                       Tensor<const float> values) const {
  if (observer) observer(layer, name, values, stream);
}

void LayerOps::Norm(const NormSpec& norm, Tensor<const float> x,
                    Tensor<float> out) const {
  const int width = norm.weight.shape.cols;
  const float epsilon = norm.epsilon.value_or(model.norm_epsilon);
  if (norm.bias) {
    stream.LayerNorm(x.WithCols(width), weights.table(norm.weight),
                     weights.table(norm.bias), epsilon, out.WithCols(width));
  } else {
    stream.RmsNorm(x.WithCols(width), NormWeights(norm), epsilon,
                   out.WithCols(width));
  }
}

Tensor<float> LayerOps::NormResidual(std::string_view name,
                                     const NormSpec& norm, int rows) const {
  const Tensor<float> normed = buffers.normed.Rows(0, rows);
  Norm(norm, buffers.residual.Rows(0, rows), normed);
  ObserveStart(name, rows);
  return normed;
}

void LayerOps::ProjectResidual(std::string_view name, const NormSpec& norm,
                               std::span<const Projection> projections) const {
  const int rows = projections[0].out.rows;
  const std::optional<RmsWeights> rms = AsRms(norm);
  if (!rms) return MatMul(NormResidual(name, norm, rows), projections);
  stream.NormMatMul(buffers.residual.Rows(0, rows), *rms,
                    buffers.normed.Rows(0, rows), peers->Redirect(projections));
  peers->Gather();
  ObserveStart(name, rows);
}

void LayerOps::Route(const FfnSpec& ffn, Tensor<float> normed,
                     Tensor<int32_t> ids) const {
  const Tensor<float> residual = buffers.residual.Rows(0, ids.rows);
  const Projection router =
      Project(*ffn.router, ids.rows, buffers.router_logits);
  ExpertChoice choice = {ffn.routing, weights.table(ffn.choice_bias), ids,
                         buffers.expert_weights.As(ids.rows, ids.cols),
                         weights.table(ffn.expert_scales)};
  if (ffn.fixed_choices) {
    const Tensor<float> given = buffers.narrow.As(ids.rows, ids.cols);
    stream.Embed(weights.matrix(*ffn.fixed_choices), tokens.first(ids.rows), 1,
                 given);
    choice.given = given.data;
  }
  const NormSpec& norm = ffn.router_norm ? *ffn.router_norm : ffn.norm;
  if (const std::optional<RmsWeights> rms = AsRms(norm)) {
    stream.NormRoute(residual, *rms, normed, router, choice);
  } else {
    Norm(norm, residual, normed);
    stream.MatMul(normed, {&router, 1});
    stream.Route(router.out, choice);
  }
  if (ffn.router_norm) Norm(ffn.norm, residual, normed);
}

void LayerOps::ObserveStart(std::string_view name, int rows) const {
  if (!observer) return;
  Observe(absl::StrCat(name, " input"), buffers.residual.Rows(0, rows));
  Observe(absl::StrCat(name, " norm"), buffers.normed.Rows(0, rows));
}

const float* LayerOps::NormWeights(const NormSpec& norm) const {
  return norm.weight.shape.rows > 0 ? weights.table(norm.weight)
                                    : buffers.ones.data;
}

std::optional<RmsWeights> LayerOps::AsRms(const NormSpec& norm) const {
  if (norm.bias) return std::nullopt;
  return RmsWeights{NormWeights(norm),
                    norm.epsilon.value_or(model.norm_epsilon)};
}

Projection LayerOps::Project(const LinearSpec& linear, int rows,
                             Tensor<float> buffer) const {
  return {weights.matrix(linear.weights), buffer.As(rows, linear.outputs()),
          weights.table(linear.bias)};
}

void LayerOps::MatMul(Tensor<const float> x,
                      std::span<const Projection> projections) const {
  stream.MatMul(x, peers->Redirect(projections));
  peers->Gather();
}

Tensor<float> LayerOps::Apply(const LinearSpec& linear, Tensor<const float> x,
                              Tensor<float> buffer) const {
  const Projection projection = Project(linear, x.rows, buffer);
  MatMul(x, std::array{projection});
  return projection.out;
}

void LayerOps::AddToResidual(const LinearSpec& output, Tensor<float> x,
                             float scale) const {
  if (const Split& heads = output.gathered_inputs; heads.total > 0) {
    const Tensor<float> all = buffers.all_heads.As(x.rows, heads.total);
    peers->Add(heads, x, all, Int8BlockValues(output.weights.shape.type));
    peers->Gather();
    x = all;
  }
  scale *= model.residual_scale;
  const Tensor<float> to = sums.Rows(0, x.rows);
  if (output.gathered_outputs > 0)
    return stream.AddScaled(Apply(output, x, buffers.normed), scale, to);
  stream.MatMulAdd(x, Project(output, x.rows, buffers.normed), scale, to);
}

}  // namespace amoeba
