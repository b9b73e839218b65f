#include "kernels/cuda/products/launch_shapes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/round.h"
#include "kernels/cuda/products/kernels.h"

namespace amoeba::cuda {
namespace {

// Fewer inputs stay in the first-level cache well enough.
constexpr int kLeastStagedRows = 16;
constexpr int kLeastBlockWarps = 4;
static_assert(kLeastBlockWarps * kMaxTaskTiles * 2 <= kMaxBlockTiles);

// The shapes that are worth timing, the most promising first. Tuning files name
// them by their place, so new ones go last.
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

  if (work.most_rows == 1 || work.fused) add_each_split(1);
  if (work.fused) return shapes;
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
  if (tile_rows >= kLeastStagedRows) {
    for (const int rows : {tile_rows, tile_rows / 2}) {
      const int warps = kMaxBlockTiles / (rows / kTileRows * work.operands);
      shapes.push_back(
          {rows, 1, std::min(warps, kMaxProductWarps), /*staged=*/true});
    }
  }
  return shapes;
}

}  // namespace

std::string Workload::Name() const {
  return absl::StrCat(FormatOf(type).name, ",", operands, ",", cols, ",",
                      panels, ",", mean_rows, ",", most_rows,
                      fused ? ",fused" : "");
}

LaunchShape ShapeBook::For(const Workload& work) {
  Entry& entry = entries_[work];
  if (entry.shapes.empty())
    entry = {work.Name(), ShapesFor(work, multiprocessors_)};
  const std::optional<int> known =
      tuner_.Known(entry.name, static_cast<int>(entry.shapes.size()));
  if (!known && std::ranges::count(guessed_, work) == 0)
    guessed_.push_back(work);
  return entry.shapes[known.value_or(0)];
}

void ShapeBook::TimeGuesses(
    absl::FunctionRef<double(const Workload&, const LaunchShape&)> seconds) {
  for (const Workload& work : std::exchange(guessed_, {})) {
    const Entry& entry = entries_[work];
    tuner_.Choose(
        entry.name, static_cast<int>(entry.shapes.size()),
        [&](int variant) { return seconds(work, entry.shapes[variant]); });
  }
}

}  // namespace amoeba::cuda
