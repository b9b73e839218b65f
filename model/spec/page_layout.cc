#include "model/spec/page_layout.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <variant>

namespace amoeba {
namespace {

// A longer chunk of prefill runs only if the pool happens to have the pages.
constexpr int kWindowChunkTokens = 512;
// Each group is a table in every plan, so small ones are padded instead.
constexpr int kLeastGroupShare = 8;

int64_t KvBytes(const LayerSpec& layer, KvType type) {
  if (const auto* plain = std::get_if<AttentionSpec>(&layer.mixer)) {
    return KvPageBytes(plain->kv_heads, plain->head_dim, type);
  }
  if (const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer)) {
    return KeyPageBytes(1, latent->key_dim(), type);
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

// Fills in the groups, and returns the size of the largest. Layers with one
// window are cut into groups no larger than the smallest such set, so that all
// fill their pages about equally.
int64_t FormGroups(const ModelSpec& spec, PageLayout& layout) {
  std::map<int, std::vector<int>> by_window;
  std::map<int, int64_t> bytes;
  int64_t total = 0;
  for (int i = spec.encoder_layers(); i < std::ssize(spec.layers); ++i) {
    const int64_t size = KvBytes(spec.layers[i], spec.kv_type);
    if (size == 0) continue;
    const auto* plain = std::get_if<AttentionSpec>(&spec.layers[i].mixer);
    // A source text has one table, for all layers.
    const int window = plain != nullptr && !spec.encoder ? plain->window : 0;
    by_window[window].push_back(i);
    bytes[window] += size;
    total += size;
  }
  if (total == 0) return 0;
  const int64_t room = std::max(std::ranges::min(std::views::values(bytes)),
                                total / kLeastGroupShare);

  layout.groups.clear();
  int64_t largest = 0;
  for (const auto& [window, layers] : by_window) {
    int64_t used = room;
    for (const int i : layers) {
      const int64_t size = KvBytes(spec.layers[i], spec.kv_type);
      if (used + size > room) {
        layout.groups.push_back({window, spec.kv_type});
        used = 0;
      }
      layout.layers[i] = {static_cast<int>(layout.groups.size()) - 1, used};
      used += size;
      largest = std::max(largest, used);
    }
  }
  return largest;
}

}  // namespace

int PageLayout::TokenPages(int tokens) const {
  const int all = CeilDiv(tokens, kPageTokens);
  int pages = 0;
  for (const Group& group : groups) {
    const int seen =
        CeilDiv(std::min(group.window, tokens) + kWindowChunkTokens,
                kPageTokens) +
        1;
    pages += group.window > 0 ? std::min(all, seen) : all;
  }
  return pages;
}

PageLayout::PageLayout(const ModelSpec& spec) : layers(spec.layers.size()) {
  page_bytes = FormGroups(spec, *this);
  for (int i = 0; i < std::ssize(layers); ++i) {
    const LayerSpec& layer = spec.layers[i];
    page_bytes = std::max(page_bytes, KvBytes(layer, spec.kv_type));
    if (const auto* delta = std::get_if<DeltaNetSpec>(&layer.mixer)) {
      page_bytes =
          std::max({page_bytes, ConvolutionBytes(*delta), HeadBytes(*delta)});
    }
  }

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
