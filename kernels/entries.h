#ifndef AMOEBA_KERNELS_ENTRIES_H_
#define AMOEBA_KERNELS_ENTRIES_H_

// Entries are rows of halves in KV pages, which attention can pick one by one.
// Each stands for `rate` positions, and lies in the page of the last of those.

#include <cstddef>
#include <cstdint>

#include "base/tensor.h"
#include "kernels/op_types.h"

namespace amoeba {

// As `KvPages`, but with one layout on every back end.
struct EntryPages {
  std::byte* data = nullptr;
  int64_t page_stride = 0;
  int width = 0;
  int rate = 1;

  // Those that a row at `position` can see.
  constexpr int Visible(int position) const { return (position + 1) / rate; }
  // `pages` is its sequence's table.
  template <typename Pages>
  constexpr uint16_t* Entry(const Pages& pages, int index) const {
    const int last = (index + 1) * rate - 1;
    return reinterpret_cast<uint16_t*>(data + pages[last / kPageTokens] *
                                                  page_stride) +
           int64_t{last % kPageTokens / rate} * width;
  }
};

// How `Stream::ChooseEntries` ranks blocks of consecutive entries.
struct IndexParams {
  int block = 1;
  int local_blocks = 0;  // So many of the latest are always chosen.
  // With weights, [rows, heads], a row makes one choice, and an entry's score
  // is the sum over the heads of weight * relu(query . entry). Without, each
  // head makes its own, by query . entry. A block counts for its best entry.
  Tensor<const float> weights;

  constexpr int Choices(int heads) const {
    return weights.cols > 0 ? 1 : heads;
  }
};

// Entries to attend to. Each has `kv_heads` heads of `head_dim` values.
struct EntrySource {
  EntryPages keys;
  EntryPages values;  // May be the keys.
  int window = 0;     // If set, only so many of the latest count.
  // If set, only these blocks count: [rows, choices * most], from
  // `ChooseEntries`. The heads are divided evenly among the choices.
  Tensor<const int32_t> chosen;
  int choices = 1;
  int block = 1;
};

// The entries of a source that one head of one row sees, in order.
class EntryList {
 public:
  constexpr EntryList(const EntrySource& source, int row, int position,
                      int head, int heads)
      : block_(source.block), count_(source.keys.Visible(position)) {
    if (source.chosen.cols == 0) {
      first_ = source.window > 0 && count_ > source.window
                   ? count_ - source.window
                   : 0;
      count_ -= first_;
    } else if (count_ > 0) {
      const int most = source.chosen.cols / source.choices;
      chosen_ = source.chosen.data + (int64_t{row} * source.choices +
                                      head / (heads / source.choices)) *
                                         most;
      const int blocks =
          CeilDiv(count_, block_) < most ? CeilDiv(count_, block_) : most;
      const int from_last = count_ - chosen_[blocks - 1] * block_;
      count_ = damaged() ? 0
                         : (blocks - 1) * block_ +
                               (from_last < block_ ? from_last : block_);
    }
  }

  // Whether the choice met a NaN.
  constexpr bool damaged() const {
    return chosen_ != nullptr && chosen_[0] < 0;
  }
  constexpr int size() const { return count_; }
  constexpr int operator[](int i) const {
    return chosen_ != nullptr ? chosen_[i / block_] * block_ + i % block_
                              : first_ + i;
  }

 private:
  const int32_t* chosen_ = nullptr;
  int block_;
  int count_;
  int first_ = 0;
};

struct EntryAttention {
  float score_scale = 1;
  const float* sinks = nullptr;  // As in `AttentionParams`.
  int kv_heads = 1;
  int head_dim = 0;
  int value_dim = 0;  // The start of a head of the values.
  // One softmax spans both. The second is unused if its keys have no width.
  EntrySource sources[2];

  constexpr int source_count() const {
    return sources[1].keys.width > 0 ? 2 : 1;
  }
};

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_ENTRIES_H_
