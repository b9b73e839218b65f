#ifndef AMOEBA_WORKER_LAYERS_LAYER_OPS_H_
#define AMOEBA_WORKER_LAYERS_LAYER_OPS_H_

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "cache/store/importance_file.h"
#include "kernels/backend.h"
#include "model/spec/model_spec.h"
#include "worker/activations.h"
#include "worker/dense_weights.h"
#include "worker/layers/peers.h"

namespace amoeba {

// Sees a named intermediate, in device memory, once `stream` has got to it.
// `layer` is -1 outside the layers.
using Observer =
    std::function<void(int layer, std::string_view name,
                       Tensor<const float> values, Stream& stream)>;

// What all layers work with, and the steps that they have in common.
struct LayerOps {
  void Observe(std::string_view name, Tensor<const float> values) const;

  // Norms each run of values that is as wide as `norm`.
  void Norm(const NormSpec& norm, Tensor<const float> x,
            Tensor<float> out) const;
  // Starts the sublayer `name` on the first `rows` rows of the residual.
  Tensor<float> NormResidual(std::string_view name, const NormSpec& norm,
                             int rows) const;
  // The same, and then applies `projections` to the result.
  void ProjectResidual(std::string_view name, const NormSpec& norm,
                       std::span<const Projection> projections) const;
  // Norms the residual's first rows into `normed`, and routes those. The
  // experts' weights go to their buffer.
  void Route(const FfnSpec& ffn, Tensor<float> normed,
             Tensor<int32_t> ids) const;
  // Shows the observer what `NormResidual` would.
  void ObserveStart(std::string_view name, int rows) const;
  const float* NormWeights(const NormSpec& norm) const;
  // Unset for a layer norm.
  std::optional<RmsWeights> AsRms(const NormSpec& norm) const;

  // Its output is the start of `buffer`, with `rows` rows.
  Projection Project(const LinearSpec& linear, int rows,
                     Tensor<float> buffer) const;
  // As the op, but whole in a tensor group too.
  void MatMul(Tensor<const float> x,
              std::span<const Projection> projections) const;
  Tensor<float> Apply(const LinearSpec& linear, Tensor<const float> x,
                      Tensor<float> buffer) const;
  // Ends a sublayer. In a tensor group, `x` may have only this rank's heads.
  void AddToResidual(const LinearSpec& output, Tensor<float> x,
                     float scale = 1) const;

  const ModelSpec& model;
  const DenseWeights& weights;
  const Activations& buffers;
  Stream& stream;
  Observer observer;  // May be empty.
  int layer = -1;     // The one that is running.
  // What a sublayer adds its result to: the residual, unless residual.h says.
  Tensor<float> sums = buffers.residual;
  std::span<const int32_t> tokens = {};        // Of the residual's rows.
  const ImportanceFile* importance = nullptr;  // The step's.
  Peers* peers = nullptr;                      // Set before the first step.
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_LAYER_OPS_H_
