#include "kernels/cuda/choice_kernels.h"
#include "kernels/cuda/device_code.h"
#include "kernels/cuda/route.h"

namespace amoeba::cuda {
namespace {

__global__ void __launch_bounds__(kWarpLanes)
    Route(const __grid_constant__ RouteArgs args) {
  RouteRow(args, static_cast<int>(blockIdx.x), *SharedMemory<Ranks>());
}

}  // namespace

Kernel<RouteArgs> RouteKernel() { return {Route, kWarpLanes, sizeof(Ranks)}; }

}  // namespace amoeba::cuda
