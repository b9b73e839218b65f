#include "kernels/cuda/runtime/replayer.h"

#include <algorithm>
#include <array>

#include "base/round.h"

namespace amoeba::cuda {
namespace {

// Launching a graph costs about as much as launching fewer kernels.
constexpr size_t kLeastLaunches = 3;

using Shape = std::array<int64_t, 6>;

// A launch's share of `bytes_`. Arguments stay as aligned as its start.
size_t PaddedBytes(const KernelLaunch& launch) {
  return RoundUp(sizeof(Shape) + launch.args.size(), 16);
}

}  // namespace

void Replayer::Add(const KernelLaunch& launch) {
  const auto& [kernel, grid, args] = launch;
  const Shape shape = {reinterpret_cast<int64_t>(kernel.entry),
                       kernel.threads,
                       kernel.shared_bytes,
                       grid.x,
                       grid.y,
                       grid.z};
  const size_t end = bytes_.size() + PaddedBytes(launch);
  bytes_.append(reinterpret_cast<const char*>(&shape), sizeof shape);
  bytes_.append(reinterpret_cast<const char*>(args.data()), args.size());
  bytes_.resize(end);
  launches_.push_back(launch);
}

void Replayer::Submit(Queue& queue) {
  auto rest = std::as_bytes(std::span(bytes_));
  for (KernelLaunch& launch : launches_) {
    launch.args = rest.subspan(sizeof(Shape), launch.args.size());
    rest = rest.subspan(PaddedBytes(launch));
  }
  if (Graph* graph = FindGraph(queue)) {
    queue.Launch(*graph);
  } else {
    for (const KernelLaunch& launch : launches_) queue.Launch(launch);
  }
  launches_.clear();
  bytes_.clear();
}

Graph* Replayer::FindGraph(Queue& queue) {
  if (launches_.size() < kLeastLaunches) return nullptr;
  if (known_bytes_ > kMaxKnownBytes) {
    known_.clear();
    known_bytes_ = 0;
  }
  Known& known = known_[bytes_];
  // Making one takes longer than a step, so a run that comes once gets none.
  if (known.sightings == 0) known_bytes_ += std::ssize(bytes_);
  if (known.sightings == 1) known.graph = queue.MakeGraph(launches_);
  known.sightings = std::min(known.sightings + 1, 2);
  return known.graph.get();
}

}  // namespace amoeba::cuda
