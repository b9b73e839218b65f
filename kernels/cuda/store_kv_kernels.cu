#include "kernels/cuda/attention_kernels.h"
#include "kernels/cuda/device_code.h"
#include "kernels/cuda/kv_pages.h"
#include "kernels/cuda/norm.h"
#include "kernels/cuda/row_steps.h"

namespace amoeba::cuda {
namespace {

constexpr int kStoreThreads = 256;
constexpr float kLargestHalf = 65504;

// Each warp has one block.
__device__ void StoreQ8(const KvPages& kv, std::byte* head, int i,
                        float value) {
  static_assert(kKvBlockValues == kWarpLanes);
  // Compared as integers, NaNs are the largest magnitudes.
  const uint32_t largest =
      WarpReduce(__float_as_uint(value) & 0x7FFFFFFF,
                 [](uint32_t a, uint32_t b) { return a > b ? a : b; });
  const float wanted = __uint_as_float(largest) / 127;
  const auto bits = static_cast<uint16_t>(
      PackHalves(wanted > kMaxKvScale ? kMaxKvScale : wanted, 0));
  const float scale = HalfToFloat(bits);
  const float steps =
      scale > 0 ? fminf(fmaxf(value / scale, -127.0f), 127.0f) : 0;
  reinterpret_cast<int8_t*>(head)[i] =
      static_cast<int8_t>(__float2int_rn(steps));
  if (Lane() == 0) ScaleOf(kv, head, i) = bits;
}

// Stores value `dim` of a padded head. A whole warp calls it, for one block.
__device__ void StoreValue(const KvPages& kv, int slot, int head, bool values,
                           const float* from, int dim) {
  float value = dim < kv.head_dim ? from[dim] : 0;
  if (fabsf(value) > kLargestHalf) {
    value = isfinite(value) ? copysignf(kLargestHalf, value) : NAN;
  }
  std::byte* to = HeadInPage(kv, kv.type, slot / kPageTokens, head, values);
  const int i = slot % kPageTokens * PaddedDim(kv) + dim;
  if (kv.type == KvType::kQ8) return StoreQ8(kv, to, i, value);
  reinterpret_cast<uint16_t*>(to)[i] =
      static_cast<uint16_t>(PackHalves(value, 0));
}

template <typename T>
__device__ T* HeadOf(const Tensor<T>& rows, const KvPages& kv, int head) {
  return RowOf(rows, blockIdx.x) + head * kv.head_dim;
}

__global__ void __launch_bounds__(kStoreThreads)
    StoreKv(const __grid_constant__ StoreKvArgs args) {
  const KvPages& kv = args.kv;
  const int column = static_cast<int>(blockIdx.y) * kStoreThreads + Thread();
  const int head = column / PaddedDim(kv);
  const int dim = column % PaddedDim(kv);
  if (head >= kv.kv_heads) return;
  const int slot = args.slots[blockIdx.x];
  StoreValue(kv, slot, head, false, HeadOf(args.keys, kv, head), dim);
  if (kv.latent_dim == 0) {
    StoreValue(kv, slot, head, true, HeadOf(args.values, kv, head), dim);
  }
}

__global__ void __launch_bounds__(kWarpLanes)
    TransformAndStore(const __grid_constant__ TransformArgs args) {
  const HeadTransform& transform = args.transform;
  const KvPages& kv = args.store.kv;
  const int dims = kv.head_dim;
  const bool is_key = static_cast<int>(blockIdx.y) < kv.kv_heads;
  const int head = static_cast<int>(blockIdx.y) - (is_key ? 0 : kv.kv_heads);
  const float* from = is_key ? HeadOf(args.store.keys, kv, head)
                             : HeadOf(args.queries, kv, head);
  const RmsWeights& norm = is_key ? transform.key_norm : transform.query_norm;
  const float scale =
      NormScale(RunSum(dims, 0, AddSquare{from}), dims, norm.epsilon);
  float* own = SharedMemory<float>();
  for (int i = Lane(); i < dims; i += kWarpLanes) {
    own[i] =
        norm.weight != nullptr ? from[i] * scale * norm.weight[i] : from[i];
  }
  __syncwarp();
  const int pairs = transform.turns.cols / 2;
  for (int pair = Lane(); pair < pairs; pair += kWarpLanes) {
    TurnPair(transform.rope, RowOf(transform.turns, blockIdx.x), pairs, pair,
             own);
  }
  __syncwarp();
  if (!is_key) {
    for (int i = Lane(); i < dims; i += kWarpLanes)
      HeadOf(args.queries, kv, head)[i] = own[i];
    return;
  }
  const int slot = args.store.slots[blockIdx.x];
  for (int dim = Lane(); dim < PaddedDim(kv); dim += kWarpLanes) {
    StoreValue(kv, slot, head, false, own, dim);
    StoreValue(kv, slot, head, true, HeadOf(args.store.values, kv, head), dim);
  }
}

}  // namespace

Kernel<StoreKvArgs> StoreKvKernel() { return {StoreKv, kStoreThreads}; }

Kernel<TransformArgs> TransformKernel() {
  return {TransformAndStore, kWarpLanes, kNormRunCols * sizeof(float)};
}

}  // namespace amoeba::cuda
