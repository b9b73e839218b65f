// The layout of weights in memory.
//
// A panel is 8, 16 or 32 rows, interleaved so that each row gets one lane. A
// kernel then sums a row's products within its lane, in one fixed order and
// with no horizontal step, however many inputs it handles.
//
// A panel takes the bytes that its rows took in the file. For each block along
// the rows it holds the block's 32-bit words, then its 16-bit fields and then
// any single byte, each of them for all the rows in turn.
#ifndef AMOEBA_KERNELS_PACKING_H_
#define AMOEBA_KERNELS_PACKING_H_

#include <cstddef>
#include <span>

#include "base/tensor.h"

namespace amoeba {

// A block in a file is a run of 16-bit fields and a run of 32-bit words, or a
// single byte and then the words.
struct BlockFields {
  int halves;
  int halves_offset;
  int words;
  int words_offset;
  int bytes = 0;
};

constexpr BlockFields FieldsOf(WeightType type) {
  const int bytes = FormatOf(type).bytes;
  const auto halves_first = [bytes](int halves) {
    return BlockFields{halves, 0, (bytes - 2 * halves) / 4, 2 * halves};
  };
  switch (type) {
    case WeightType::kF32:
    case WeightType::kFP8:
    case WeightType::kIQ1_M:
    case WeightType::kNVFP4:
    case WeightType::kNVFP4_256:
    case WeightType::kINT8:
      return halves_first(0);
    case WeightType::kF16:
    case WeightType::kBF16:
    case WeightType::kQ8_0:
    case WeightType::kQ4_0:
    case WeightType::kQ5_0:
    case WeightType::kIQ4_NL:
    case WeightType::kIQ1_S:
    case WeightType::kIQ2_XXS:
    case WeightType::kIQ2_XS:
    case WeightType::kIQ2_S:
    case WeightType::kIQ3_XXS:
    case WeightType::kIQ3_S:
    case WeightType::kINT4_BF16:
      return halves_first(1);
    case WeightType::kQ4_1:
    case WeightType::kQ5_1:
    case WeightType::kIQ4_XS:
    case WeightType::kQ4_K:
    case WeightType::kQ5_K:
      return halves_first(2);
    case WeightType::kQ2_K:
      return {2, bytes - 4, bytes / 4 - 1, 0};
    case WeightType::kQ3_K:
    case WeightType::kQ6_K:
      return {1, bytes - 2, bytes / 4, 0};
    case WeightType::kMXFP4:
    case WeightType::kINT4:
    case WeightType::kINT4_128:
      return {0, 0, bytes / 4, 1, 1};
  }
  return {};
}

// Fills the last panel up with rows of zeros. With `fetch_ahead`, it prefetches
// a panel ahead, past the end too, since its callers mostly read on from there.
void PackPanels(const MatrixShape& shape, int panel_rows, const std::byte* from,
                std::byte* to, bool fetch_ahead = true);

// Decodes one row of a packed matrix.
void DecodePackedRow(const Matrix& matrix, int panel_rows, int row,
                     std::span<float> out);

}  // namespace amoeba

#endif  // AMOEBA_KERNELS_PACKING_H_
