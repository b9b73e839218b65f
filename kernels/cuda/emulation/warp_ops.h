// The instructions that a whole warp takes part in, and conversions of halves.
// ptx.h describes them.
#ifndef AMOEBA_KERNELS_CUDA_EMULATION_WARP_OPS_H_
#define AMOEBA_KERNELS_CUDA_EMULATION_WARP_OPS_H_

#include <bit>
#include <cstdint>
#include <source_location>

namespace amoeba::cuda::emulation {

using Site = std::source_location;

// Several times as fast as the compiler's routine, which matters to `MmaHalf`.
inline float HalfToFloat(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000u) << 16;
  const uint32_t rest = bits & 0x7FFFu;
  if (rest < 0x400) {
    return std::bit_cast<float>(sign |
                                std::bit_cast<uint32_t>(rest * 0x1p-24f));
  }
  const uint32_t bias = rest < 0x7C00 ? 127 - 15 : 255 - 31;
  return std::bit_cast<float>(sign | ((rest << 13) + (bias << 23)));
}

uint32_t PackHalves(float low, float high);
uint32_t PackBrainHalves(float low, float high);

uint64_t Shuffle(Site site, unsigned mask, uint64_t value, int lane);

void LoadMatrices(uint32_t (&out)[4], const void* row,
                  Site site = Site::current());
void LoadTransposed(uint32_t (&out)[4], const void* row,
                    Site site = Site::current());

void MmaInt8(int32_t (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
             Site site = Site::current());
void MmaInt8(int32_t (&c)[4], const uint32_t (&a)[2], const uint32_t (&b)[1],
             Site site = Site::current());
void MmaHalf(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
             Site site = Site::current());
void MmaBrainHalf(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
                  Site site = Site::current());
void MmaTf32(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
             Site site = Site::current());

}  // namespace amoeba::cuda::emulation

#endif  // AMOEBA_KERNELS_CUDA_EMULATION_WARP_OPS_H_
