// What the fused ops of `Stream` mean, and how a back end runs them by default.
#include "kernels/backend.h"

namespace amoeba {

void Stream::NormMatMul(Tensor<const float> x, const RmsWeights& norm,
                        Tensor<float> normed,
                        std::span<const Projection> projections) {
  RmsNorm(x, norm.weight, norm.epsilon, normed);
  MatMul(normed, projections);
}

void Stream::NormRoute(Tensor<const float> x, const RmsWeights& norm,
                       Tensor<float> normed, const Projection& router,
                       const ExpertChoice& choice) {
  NormMatMul(x, norm, normed, {&router, 1});
  Route(router.out, choice);
}

void Stream::MatMulAdd(Tensor<const float> x, const Projection& projection,
                       float scale, Tensor<float> sums) {
  MatMul(x, {&projection, 1});
  AddScaled(projection.out, scale, sums);
}

void Stream::TransformAndStore(const HeadTransform& transform,
                               Tensor<float> queries, Tensor<float> keys,
                               Tensor<const float> values,
                               const SequenceBatch& batch, const KvPages& kv) {
  const auto norm_heads = [&](const RmsWeights& norm, Tensor<float> x) {
    if (norm.weight == nullptr) return;
    const Tensor<float> heads = x.WithCols(kv.head_dim);
    RmsNorm(heads, norm.weight, norm.epsilon, heads);
  };
  norm_heads(transform.query_norm, queries);
  norm_heads(transform.key_norm, keys);
  if (transform.turns.cols > 0) {
    Rope(transform.rope, transform.turns, queries, keys);
  }
  StoreKv(keys, values, batch, kv);
}

}  // namespace amoeba
