// Turns what a `WeightView` describes into plain rows of blocks.
#ifndef AMOEBA_CACHE_IO_VIEW_GATHERER_H_
#define AMOEBA_CACHE_IO_VIEW_GATHERER_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "model/spec/weight_ref.h"

namespace amoeba {

// Gathers one matrix, in pieces, through a staging buffer that holds a piece, a
// run of the file's rows and their other parts. It owns nothing.
class ViewGatherer {
 public:
  // Reads a range of a file into `buffer`, and returns where the range starts.
  using RangeReader = absl::FunctionRef<absl::StatusOr<const std::byte*>(
      int file, int64_t offset, int64_t bytes, std::byte* buffer)>;

  // `weights` has a view. A read is about `read_bytes` long, and needs a buffer
  // that is longer by `read_slack`.
  ViewGatherer(const WeightRef& weights, int64_t read_bytes,
               int64_t read_slack);

  int64_t staging_bytes() const {
    return std::reduce(plane_bytes_.begin(), plane_bytes_.end(), piece_bytes_);
  }
  // All the rows, or a multiple of `kPackRows`.
  int piece_rows() const { return piece_rows_; }

  // Puts at most `piece_rows()` rows at the start of `staging`.
  absl::Status Gather(int first_row, int rows, std::span<std::byte> staging,
                      RangeReader read) const;

 private:
  struct Run;

  void CopyRows(const Run& run, std::byte* out) const;
  template <typename Value>
  void CopyColumns(const Run& run, int first_col, int cols,
                   std::byte* out) const;
  void Convert(const Run& run, int first_col, int cols, std::byte* out) const;

  const WeightRef& weights_;
  const WeightView& view_;
  const std::array<Plane, 4> planes_;
  const int stored_step_;  // Between the stored rows that are needed.
  int piece_rows_;
  int run_rows_;
  int64_t piece_bytes_;
  std::array<int64_t, 4> plane_bytes_ = {};  // For a run of each.
};

}  // namespace amoeba

#endif  // AMOEBA_CACHE_IO_VIEW_GATHERER_H_
