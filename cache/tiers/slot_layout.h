// What the tiers of the cache agree on.
#ifndef AMOEBA_CACHE_TIERS_SLOT_LAYOUT_H_
#define AMOEBA_CACHE_TIERS_SLOT_LAYOUT_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/round.h"
#include "cache/io/weight_reader.h"
#include "cache/policy/expert_id.h"
#include "cache/policy/load_queue.h"
#include "kernels/op_types.h"
#include "model/spec/model_spec.h"

namespace amoeba {

// When a layer needs more experts than there are slots, a wave takes at most
// one of this many parts of them, so that one is refilled while the others run.
inline constexpr int kWavesPerCache = 4;

// Where each matrix of an expert lies in a slot.
struct SlotLayout {
  // If `may_be_plain` and the expert's files allow it, each matrix lies in its
  // disk blocks, to be read there and packed by its first use.
  explicit SlotLayout(const ExpertSpec& expert, bool may_be_plain = false)
      : matrices{&expert.gate, &expert.up, &expert.down},
        plain(may_be_plain &&
              std::ranges::all_of(matrices, [](const WeightRef* matrix) {
                return !matrix->view && matrix->offset % 4 == 0;
              })) {
    constexpr int64_t kBlock = WeightReader::kBlockBytes;
    for (int i = 0; i < LoadQueue::kMatrices; ++i) {
      const int64_t size = matrices[i]->shape.packed_bytes();
      offsets[i] = bytes + (plain ? matrices[i]->offset % kBlock : 0);
      bytes += plain ? RoundUp(size, kBlock) + kBlock : RoundUp(size, 64);
    }
  }

  SlotLayout(const ModelSpec& spec, ExpertId id, bool may_be_plain = false)
      : SlotLayout(spec.layers[id.layer].ffn.experts[id.expert], may_be_plain) {
  }

  ExpertWeights WeightsAt(const std::byte* slot) const {
    const auto at = [&](int i) {
      const MatrixShape& shape = matrices[i]->shape;
      return Matrix{shape, shape.rows > 0 ? slot + offsets[i] : nullptr};
    };
    return {at(0), at(1), at(2)};
  }

  // The used part of the slot that holds `weights`.
  std::span<const std::byte> BytesOf(const ExpertWeights& weights) const {
    return {weights.up.data - offsets[1], static_cast<size_t>(bytes)};
  }

  std::array<const WeightRef*, LoadQueue::kMatrices> matrices;
  bool plain;
  std::array<int64_t, LoadQueue::kMatrices> offsets{};
  int64_t bytes = 0;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_TIERS_SLOT_LAYOUT_H_
