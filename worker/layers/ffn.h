#ifndef AMOEBA_WORKER_LAYERS_FFN_H_
#define AMOEBA_WORKER_LAYERS_FFN_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cache/tiers/expert_cache.h"
#include "kernels/backend.h"
#include "model/spec/model_spec.h"
#include "worker/layers/device_routing.h"
#include "worker/layers/dispatch.h"
#include "worker/layers/layer_ops.h"
#include "worker/layers/lookahead.h"
#include "worker/layers/sliced_experts.h"
#include "worker/layers/split_misses.h"
#include "worker/step_context.h"

namespace amoeba {

// Runs this rank's part of any layer's FFN: routes its rows, trades rows with
// the other ranks, runs its experts, and sums the results of its own rows in
// the router's order. So the sum is the same wherever the experts ran. In a
// tensor group every rank has all the rows, and a slice of every expert.
//
// Every rank must run every layer, with or without rows. Not thread-safe.
class Ffn {
 public:
  // The arguments outlive it.
  Ffn(const LayerOps& ops, ExpertCache& cache);

  // Call it before the layers of the encoder or the decoder. `decode_rows` is
  // their rows if this is the only rank and they all need logits, or else 0.
  // Returns whether the device will route them, so that its work will recur.
  bool Start(int decode_rows);
  // Call it once the step's last op has been queued.
  absl::Status Finish(const StepContext& context);

  // Adds the FFN of `ops.layer` to the first `rows` rows of the residual. Those
  // may be fewer than `rank_rows` has for this rank. In an encoder they are
  // all, and `sequences` tells their source texts apart. `goes_on` says
  // that the next layer's FFN will have the same rows.
  absl::Status Run(int rows, bool goes_on, const SequenceBatch& sequences,
                   std::span<const int32_t> rank_rows,
                   const StepContext& context);

  // For a device that has its own memory. Each outlives it, or is null.
  void UseDevice(DeviceRouting* routing, SplitMisses* split) {
    routing_ = routing;
    split_ = split;
  }

  // The rows that each expert has run since the last call, as [layer][expert].
  std::vector<std::vector<int32_t>> TakeExpertRows();

 private:
  const FfnSpec& spec() const { return ops_.model.layers[ops_.layer].ffn; }
  bool is_sliced() const { return ops_.model.part.tensor_size > 1; }

  // Adds the routed experts, and meanwhile runs the shared one.
  absl::Status RunRouted(int rows, const SequenceBatch& sequences,
                         std::span<const int32_t> rank_rows,
                         const StepContext& context);
  // The same, where the device starts on the experts that it has at once.
  absl::Status RunOnDevice(int rows, std::span<const int32_t> rank_rows,
                           const StepContext& context);
  // Leaves its result in `Activations::attended`.
  void RunShared(int rows);
  // Norms this rank's rows, and fills their `ids`, expert weights and `inputs`.
  void Route(int rows, Tensor<int32_t> ids);
  // Corrects them both for the experts' capacity.
  absl::Status SkipOverflow(const SequenceBatch& sequences,
                            Tensor<int32_t> ids);
  // Gets the ids of every rank into `host_ids_`.
  absl::Status ShareIds(Tensor<int32_t> ids, Tensor<int32_t> own_ids,
                        std::span<const int32_t> rank_rows,
                        const StepContext& context);
  // Plans the dispatch of `host_ids_`, and asks the cache for the experts.
  absl::Status RequestExperts(std::span<const int32_t> rank_rows,
                              const StepContext& context);
  // Makes `demands_` of the dispatch, and counts them.
  void NoteDemands(int layer);
  // The experts' inputs, of all ranks, and their results.
  Tensor<float> inputs() const;
  Tensor<float> parts() const;
  // `add` adds the experts' weighted results as its argument says.
  void AddRouted(int rows, absl::FunctionRef<void(const WeightedSum&)> add);
  void CombineParts(int rows);
  // Meanwhile it runs the shared expert on `rows` rows.
  absl::Status TradeRows(int rows, const StepContext& context);
  absl::Status RunExperts(const StepContext& context);
  absl::Status TradeParts(const StepContext& context);
  // Carries out `sends_` and `receives_`, and runs `meanwhile` in any case.
  absl::Status Exchange(
      const StepContext& context, absl::FunctionRef<void()> meanwhile = [] {});

  const LayerOps& ops_;
  const Activations& buffers_;
  ExpertCache& cache_;
  Stream& stream_;
  Lookahead lookahead_;
  SlicedExperts sliced_;
  // By layer: the int8 blocks in which its experts' inputs and activations can
  // travel, or 0.
  struct Blocks {
    int inputs;
    int inner;
  };
  std::vector<Blocks> blocks_;
  DeviceRouting* routing_ = nullptr;
  SplitMisses* split_ = nullptr;
  int device_rows_ = 0;  // Those of the step, if the device routes it.
  bool unheard_ =
      false;  // Whether the host learns its choices only at its end.
  std::vector<std::vector<int32_t>> expert_rows_;

  // Kept only for their capacity.
  Dispatch dispatch_;
  std::vector<int32_t> host_ids_;
  std::vector<int32_t> all_rows_;  // 0, 1, 2 and so on.
  std::vector<ExpertDemand> demands_;
  std::vector<ExpertGroup> groups_;
  std::vector<Transfer> sends_;
  std::vector<Transfer> receives_;
};

}  // namespace amoeba

#endif  // AMOEBA_WORKER_LAYERS_FFN_H_
