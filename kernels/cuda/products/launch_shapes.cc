#include "kernels/cuda/products/launch_shapes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/round.h"
#include "kernels/cuda/products/kernels.h"

namespace amoeba::cuda {
namespace {

// The row kernel reads the weights again for each row, if only from the cache.
constexpr int kMaxRowKernelRows = 4;
constexpr int kLeastBlockWarps = 4;
static_assert(kLeastBlockWarps * kMaxTaskTiles * 2 <= kMaxBlockTiles);

}  // namespace

std::string Workload::Name() const {
  return absl::StrCat(FormatOf(type).name, ",", operands, ",", cols, ",",
                      panels, ",", mean_rows, ",", most_rows);
}

std::vector<LaunchShape> ShapesFor(const Workload& work, int multiprocessors) {
  const int chunks = CeilDiv(work.cols, ChunkCols(FormOf(work.type)));
  std::vector<LaunchShape> shapes;
  const auto add = [&](int task_rows, int splits) {
    const int warp_tiles = CeilDiv(task_rows, kTileRows) * work.operands;
    splits = std::min(
        {splits, chunks, kMaxProductWarps, kMaxBlockTiles / warp_tiles});
    const LaunchShape shape = {task_rows, splits,
                               std::max(kLeastBlockWarps / splits, 1)};
    if (std::ranges::count(shapes, shape) == 0) shapes.push_back(shape);
  };
  const auto add_each_split = [&](int task_rows) {
    for (int splits = kMaxProductWarps; splits > 0; splits /= 2)
      add(task_rows, splits);
  };

  if (work.most_rows == 1) add_each_split(1);
  const int tile_rows =
      kTileRows * std::min(CeilDiv(work.most_rows, kTileRows), kMaxTaskTiles);
  // Splitting costs barriers, so the guess only just fills the device.
  const int unsplit = work.panels * CeilDiv(work.mean_rows, tile_rows);
  int enough = 1;
  while (unsplit * enough < kResidentTileWarps * multiprocessors) enough *= 2;
  add(tile_rows, enough);
  add_each_split(tile_rows);
  if (tile_rows > kTileRows) add_each_split(tile_rows / 2);
  if (work.mean_rows <= kMaxRowKernelRows) add_each_split(1);
  return shapes;
}

}  // namespace amoeba::cuda
