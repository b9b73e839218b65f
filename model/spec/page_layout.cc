#include "model/spec/page_layout.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <span>
#include <utility>
#include <variant>

namespace amoeba {
namespace {

// A longer chunk of prefill runs only if the pool happens to have the pages.
constexpr int kWindowChunkTokens = 512;
// Each group is a table in every plan, so small ones are padded instead.
constexpr int kLeastGroupShare = 8;

// What a mixer keeps for a sequence.
struct Needs {
  struct Table {
    int window;
    int64_t bytes;
  };

  void operator()(const AttentionSpec& it) {
    if (!it.indexer) {
      tables.push_back(
          {it.window, KvPageBytes(it.kv_heads, it.head_dim, type)});
      return;
    }
    // The values follow the keys.
    tables.push_back({0, 2 * EntryPageBytes(it.key.outputs())});
    AddEntries(it.indexer->key.outputs());
  }

  void operator()(const LatentAttentionSpec& it) {
    if (it.chosen_keys == 0) {
      tables.push_back({0, KeyPageBytes(1, it.key_dim(), type)});
      return;
    }
    AddEntries(it.key_dim());
    if (it.indexer) AddEntries(it.indexer->key.outputs());
  }

  void operator()(const CompressedAttentionSpec& it) {
    tables.push_back({it.window, EntryPageBytes(it.head_dim())});
    if (it.compressor) AddCompressor(*it.compressor);
    if (it.indexer) AddCompressor(it.indexer->keys);
  }

  void operator()(const DeltaNetSpec& it) {
    AddConvolution(it.convolution);
    AddPieces(it.value_heads, it.key_dim, it.value_dim);
  }

  void operator()(const KimiDeltaSpec& it) {
    for (const WeightRef& convolution : it.convolutions)
      AddConvolution(convolution);
    AddPieces(it.heads, it.head_dim, it.head_dim);
  }

  void operator()(const MambaSpec& it) {
    AddConvolution(it.convolution);
    AddPieces(it.heads, it.key_dim, it.value_dim);
  }

  void AddEntries(int width, int rate = 1) {
    tables.push_back({0, EntryPageBytes(width, rate)});
  }
  void AddCompressor(const CompressorSpec& it) {
    AddEntries(it.width(), it.rate());
    AddPieces(1, kPoolStateFloats, it.values.outputs());
  }
  void AddConvolution(const WeightRef& weights) {
    AddPieces(1, weights.shape.rows, weights.shape.cols - 1);
  }
  void AddPieces(int count, int rows, int cols) {
    pieces.insert(pieces.end(), count,
                  RoundUp(int64_t{sizeof(float)} * rows * cols, 256));
  }

  KvType type;
  std::vector<Table> tables = {};
  std::vector<int64_t> pieces = {};  // Their sizes.
};

// Fills in the groups, and returns the size of the largest. Tables with one
// window are cut into groups no larger than the smallest such set, so that all
// fill their pages about equally.
int64_t FormGroups(const ModelSpec& spec, std::span<const Needs> needs,
                   PageLayout& layout) {
  std::map<int, std::vector<std::pair<PageLayout::Table*, int64_t>>> by_window;
  std::map<int, int64_t> bytes;
  int64_t total = 0;
  for (int i = spec.encoder_layers(); i < std::ssize(spec.layers); ++i) {
    for (size_t j = 0; j < needs[i].tables.size(); ++j) {
      auto [window, size] = needs[i].tables[j];
      if (size == 0) continue;
      if (spec.encoder)
        window = 0;  // A source text has one table, for all layers.
      by_window[window].emplace_back(&layout.layers[i].tables[j], size);
      bytes[window] += size;
      total += size;
    }
  }
  if (total == 0) return 0;
  const int64_t room = std::max(std::ranges::min(std::views::values(bytes)),
                                total / kLeastGroupShare);

  layout.groups.clear();
  int64_t largest = 0;
  for (const auto& [window, tables] : by_window) {
    int64_t used = room;
    for (const auto& [table, size] : tables) {
      if (used + size > room) {
        layout.groups.push_back({window, spec.kv_type});
        used = 0;
      }
      *table = {static_cast<int>(layout.groups.size()) - 1, used};
      used += size;
      largest = std::max(largest, used);
    }
  }
  return largest;
}

// Keeps the whole model's page tables, which the coordinator fills alike for
// the whole team, and spreads a part's few or small layers evenly over them.
void FitPart(const ModelSpec& spec, std::span<const Needs> needs,
             PageLayout& layout) {
  layout.groups.clear();
  for (const int window : spec.team.group_windows)
    layout.groups.push_back({window, spec.kv_type});
  layout.state_pages = spec.team.state_pages;
  layout.page_bytes = std::max<int64_t>(layout.page_bytes, 256);
  const auto take = [&](int64_t& used, int64_t bytes) {
    layout.page_bytes = std::max(layout.page_bytes, used + bytes);
    return std::exchange(used, used + bytes);
  };
  std::vector<int64_t> groups(layout.groups.size());
  std::vector<int64_t> pages(layout.state_pages);
  for (int i = spec.encoder_layers(); i < std::ssize(needs); ++i) {
    for (size_t j = 0; j < needs[i].tables.size(); ++j) {
      const Needs::Table& table = needs[i].tables[j];
      if (table.bytes == 0) continue;
      const int group = std::ranges::min(
          std::views::iota(0, static_cast<int>(groups.size())), {}, [&](int g) {
            return std::pair(layout.groups[g].window != table.window,
                             groups[g]);
          });
      layout.layers[i].tables[j] = {group, take(groups[group], table.bytes)};
    }
    for (const int64_t bytes : needs[i].pieces) {
      const auto page = std::ranges::min_element(pages);
      layout.layers[i].pieces.push_back(
          {static_cast<int>(page - pages.begin()), take(*page, bytes)});
    }
  }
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
  std::vector<Needs> needs(layers.size(), Needs{spec.kv_type});
  for (size_t i = 0; i < layers.size(); ++i) {
    std::visit(needs[i], spec.layers[i].mixer);
    layers[i].tables.resize(needs[i].tables.size());
    for (const Needs::Table& table : needs[i].tables)
      page_bytes = std::max(page_bytes, table.bytes);
    for (const int64_t piece : needs[i].pieces)
      page_bytes = std::max(page_bytes, piece);
  }
  if (spec.part.team_size() > 1) {
    FitPart(spec, needs, *this);
    return;
  }
  page_bytes = std::max(page_bytes, FormGroups(spec, needs, *this));

  int64_t used = page_bytes;
  const auto take = [&](int64_t bytes) {
    if (state_pages == 0 || used + bytes > page_bytes) {
      ++state_pages;
      used = 0;
    }
    used += bytes;
    return Piece{state_pages - 1, used - bytes};
  };
  for (size_t i = 0; i < layers.size(); ++i) {
    for (const int64_t piece : needs[i].pieces)
      layers[i].pieces.push_back(take(piece));
  }
}

}  // namespace amoeba
