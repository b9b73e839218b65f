#ifndef AMOEBA_CACHE_IO_ROW_JOINER_H_
#define AMOEBA_CACHE_IO_ROW_JOINER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "model/spec/weight_ref.h"

namespace amoeba {

// Puts rows of a matrix together from its `QuantParts`. Not thread-safe.
class RowJoiner {
 public:
  // A row, and its line in each of the planes of `PlanesOf`.
  struct Row {
    int index = 0;
    std::array<const std::byte*, 4> lines = {};
  };

  // `view` has parts, and outlives it.
  explicit RowJoiner(const WeightView& view)
      : shape_(view.stored), parts_(*view.parts) {}

  // Writes whole blocks of the view's stored type.
  void Join(const Row& row, std::byte* out);
  // For rows of any length.
  void Decode(const Row& row, std::span<float> out);

 private:
  // Finds the row's codes, as nibbles or bytes in the order of their columns.
  void Start(const Row& row);
  void GatherCodes(const uint8_t* values);

  const uint8_t* StoredScale(int col) const;
  float Scale(int col) const;
  uint8_t Zero(int col) const;
  void JoinNvfp4(int col, int values, uint8_t* block) const;

  const MatrixShape shape_;
  const QuantParts& parts_;
  std::vector<uint8_t> gathered_;  // Codes, and then any scales among them.

  // Of the current row.
  int row_ = 0;
  const uint8_t* codes_ = nullptr;
  const uint8_t* scales_ = nullptr;
  const uint8_t* zeros_ = nullptr;
  float factor_ = 1;
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_IO_ROW_JOINER_H_
