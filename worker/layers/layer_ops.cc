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
    stream.RmsNorm(x.WithCols(width), weights.table(norm.weight), epsilon,
                   out.WithCols(width));
  }
}

Tensor<float> LayerOps::NormResidual(std::string_view name,
                                     const NormSpec& norm, int rows) const {
  const Tensor<float> residual = buffers.residual.Rows(0, rows);
  const Tensor<float> normed = buffers.normed.Rows(0, rows);
  Norm(norm, residual, normed);
  if (observer) {
    Observe(absl::StrCat(name, " input"), residual);
    Observe(absl::StrCat(name, " norm"), normed);
  }
  return normed;
}

Projection LayerOps::Project(const LinearSpec& linear, int rows,
                             Tensor<float> buffer) const {
  return {weights.matrix(linear.weights), buffer.As(rows, linear.outputs()),
          weights.table(linear.bias)};
}

Tensor<float> LayerOps::Apply(const LinearSpec& linear, Tensor<const float> x,
                              Tensor<float> buffer) const {
  const Projection projection = Project(linear, x.rows, buffer);
  stream.MatMul(x, std::array{projection});
  return projection.out;
}

void LayerOps::AddToResidual(const LinearSpec& output,
                             Tensor<const float> x) const {
  stream.AddScaled(Apply(output, x, buffers.normed), model.residual_scale,
                   buffers.residual.Rows(0, x.rows));
}

}  // namespace amoeba
