#include "model/spec/page_layout.h"

#include <algorithm>
#include <variant>

namespace amoeba {
namespace {

int64_t KvBytes(const LayerSpec& layer) {
  if (const auto* plain = std::get_if<AttentionSpec>(&layer.mixer)) {
    return KvPageBytes(plain->kv_heads, plain->head_dim);
  }
  if (const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer)) {
    return KeyPageBytes(1, latent->key_dim());
  }
  return 0;
}

int64_t PieceBytes(int rows, int cols) {
  return RoundUp(int64_t{sizeof(float)} * rows * cols, 256);
}

int64_t ConvolutionBytes(const DeltaNetSpec& spec) {
  return PieceBytes(spec.convolution.shape.rows,
                    spec.convolution.shape.cols - 1);
}

int64_t HeadBytes(const DeltaNetSpec& spec) {
  return PieceBytes(spec.key_dim, spec.value_dim);
}

}  // namespace

PageLayout::PageLayout(const ModelSpec& spec) : layers(spec.layers.size()) {
  int64_t largest_piece = 0;
  for (int i = 0; i < std::ssize(layers); ++i) {
    const LayerSpec& layer = spec.layers[i];
    if (i < spec.encoder_layers()) {
      largest_piece = std::max(largest_piece, KvBytes(layer));
      continue;
    }
    layers[i].offset = page_bytes;
    page_bytes += KvBytes(layer);
    if (const auto* delta = std::get_if<DeltaNetSpec>(&layer.mixer)) {
      largest_piece = std::max(
          {largest_piece, ConvolutionBytes(*delta), HeadBytes(*delta)});
    }
  }
  page_bytes = std::max(page_bytes, largest_piece);

  int64_t used = page_bytes;
  const auto take = [&](int64_t bytes) {
    if (state_pages == 0 || used + bytes > page_bytes) {
      ++state_pages;
      used = 0;
    }
    used += bytes;
    return Piece{state_pages - 1, used - bytes};
  };
  for (int i = 0; i < std::ssize(layers); ++i) {
    const auto* delta = std::get_if<DeltaNetSpec>(&spec.layers[i].mixer);
    if (delta == nullptr) continue;
    layers[i].convolution = take(ConvolutionBytes(*delta));
    for (int head = 0; head < delta->value_heads; ++head) {
      layers[i].heads.push_back(take(HeadBytes(*delta)));
    }
  }
}

}  // namespace amoeba
