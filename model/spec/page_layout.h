#ifndef AMOEBA_MODEL_SPEC_PAGE_LAYOUT_H_
#define AMOEBA_MODEL_SPEC_PAGE_LAYOUT_H_

#include <cstdint>
#include <vector>

#include "model/spec/model_spec.h"

namespace amoeba {

// Where a sequence's state lies in the pages of the KV pool.
//
// A sequence has two page tables. One grows with its tokens, and each of those
// pages holds `kPageTokens` positions for all layers side by side. The other is
// fixed when it starts. It holds the keys and values of its source text, in the
// same form, or the states of the recurrent layers.
struct PageLayout {
  // A run of floats within one of the fixed pages.
  struct Piece {
    int page = 0;  // Index into the table.
    int64_t offset = 0;
  };

  struct Layer {
    // Of its keys and values in a page. An encoder's layers all have 0: they
    // borrow the room that cross-attention fills once they are done.
    int64_t offset = 0;
    // For a recurrent layer.
    Piece convolution;
    std::vector<Piece> heads;
  };

  explicit PageLayout(const ModelSpec& spec);

  int FixedPages(int source_tokens) const {
    return state_pages + CeilDiv(source_tokens, kPageTokens);
  }

  int64_t page_bytes = 0;
  // If there are any, running a step twice is not harmless.
  int state_pages = 0;
  std::vector<Layer> layers;
};

}  // namespace amoeba

#endif  // AMOEBA_MODEL_SPEC_PAGE_LAYOUT_H_
