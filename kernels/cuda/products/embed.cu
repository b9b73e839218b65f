#include <cstddef>
#include <cstdint>

#include "kernels/cuda/device_code.h"
#include "kernels/cuda/products/codebook_decoders.h"
#include "kernels/cuda/products/decoders.h"
#include "kernels/cuda/products/joined_decoders.h"
#include "kernels/cuda/products/kernels.h"

namespace amoeba::cuda {
namespace {

constexpr int kThreads = 256;

// The products of factors, scales and quants are exact, so their order does not
// change the bits.
template <WeightType kType>
__device__ float Weight(const std::byte* panel, int row, int col) {
  const int index = col % kPartValues<kType>;
  if constexpr (!IsInt8(kFormOf<kType>)) {
    const PackedBlock<kType> block(panel, col / kPartValues<kType>,
                                   {row / 2, row % 2, index % 4});
    return FloatFactor(block) * FloatValue(block, index / 4);
  } else {
    using Type = Decoder<kType>;
    const PackedBlock<kType> block(panel, col / kPartValues<kType>,
                                   {row / 2, row % 2, index / 4 % 4});
    const int g = index / 16;
    const auto quant =
        static_cast<int8_t>(ByteOf(Type::Quants(block, g), index % 4));
    float weight = Type::Factor(block);
    if constexpr (Type::kFactors == 2)
      weight *= HalfOf(Type::HalfScales(block), g);
    weight *= static_cast<float>(Type::Scale(block, g) * quant);
    if constexpr (Type::kHasMinimums) {
      weight += Type::MinimumFactor(block) *
                static_cast<float>(Type::Minimum(block, g));
    }
    return weight;
  }
}

__global__ void __launch_bounds__(kThreads)
    Embed(const __grid_constant__ EmbedArgs args) {
  const int row = static_cast<int>(blockIdx.x);
  const int col = static_cast<int>(blockIdx.y) * kThreads + Thread();
  if (col >= args.out.cols) return;
  const int token = args.tokens[row];
  const std::byte* panel =
      args.table.data + int64_t{token / kPanelRows} * args.table.panel_bytes;
  const auto decode = [&](auto type) {
    args.out.data[int64_t{row} * args.out.cols + col] =
        args.scale *
        Weight<decltype(type)::value>(panel, token % kPanelRows, col);
  };
  WithType<InputForm::kFloats>(args.table.type, decode);
  WithType<InputForm::kHalves>(args.table.type, decode);
  WithType<InputForm::kBrainHalves>(args.table.type, decode);
  WithType<InputForm::kShortBlocks>(args.table.type, decode);
  WithType<InputForm::kLongBlocks>(args.table.type, decode);
}

}  // namespace

Kernel<EmbedArgs> EmbedKernel() { return {Embed, kThreads}; }

}  // namespace amoeba::cuda
