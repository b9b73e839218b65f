#ifndef AMOEBA_MODEL_SPEC_PAGE_LAYOUT_H_
#define AMOEBA_MODEL_SPEC_PAGE_LAYOUT_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "model/spec/model_spec.h"

namespace amoeba {

// Where a sequence's state lies in the pages of the KV pool, which all have one
// size.
//
// Attention layers form groups. A sequence has a page table for each group, and
// one of its pages holds `kPageTokens` positions for that group's layers side
// by side. A source text's keys and values have a table of the same form. The
// states of all recurrent layers are cut up over a set of `state_pages` pages.
struct PageLayout {
  // Layers that keep the same positions, in the same type.
  struct Group {
    int window = 0;  // As in `AttentionSpec`; 0 keeps all.
    KvType type = KvType::kF16;

    // The first page that a row at `position` reads.
    int FirstPage(int position) const {
      return window > 0 ? std::max(0, position + 1 - window) / kPageTokens : 0;
    }
  };

  // A run of floats within a set of state pages.
  struct Piece {
    int page = 0;  // Index into the set.
    int64_t offset = 0;
  };

  // A run of bytes within each page of a group. An encoder's layers all have
  // offset 0: they borrow the room that cross-attention fills once they are
  // done.
  struct Table {
    int group = 0;
    int64_t offset = 0;
  };

  // In the order of page_layout.cc's `Needs`, which mixers follow.
  struct Layer {
    std::vector<Table> tables;
    std::vector<Piece> pieces;
  };

  PageLayout() = default;
  explicit PageLayout(const ModelSpec& spec);

  // What the tables of a sequence of `tokens` need at most. A window's table
  // has room for a chunk of prefill besides.
  int TokenPages(int tokens) const;
  // The same with a source text, and a state before and after a step.
  int SequencePages(int tokens, int source_tokens) const {
    return TokenPages(tokens) + CeilDiv(source_tokens, kPageTokens) +
           2 * state_pages;
  }

  int64_t page_bytes = 0;
  int state_pages = 0;
  std::vector<Group> groups = std::vector<Group>(1);
  std::vector<Layer> layers;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_PAGE_LAYOUT_H_
