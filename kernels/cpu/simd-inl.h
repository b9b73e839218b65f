// Vector types and helpers that the kernels share. Highway includes this once
// for each instruction set.

#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(AMOEBA_KERNELS_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AMOEBA_KERNELS_CPU_SIMD_INL_H_
#undef AMOEBA_KERNELS_CPU_SIMD_INL_H_
#else
#define AMOEBA_KERNELS_CPU_SIMD_INL_H_
#endif

#include <hwy/highway.h>

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define AMOEBA_UNROLL _Pragma("GCC unroll 64")

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kF32;
inline constexpr hn::ScalableTag<int32_t> kI32;
inline constexpr hn::ScalableTag<uint32_t> kU32;
inline constexpr hn::ScalableTag<int16_t> kI16;
inline constexpr hn::ScalableTag<int8_t> kI8;
inline constexpr hn::ScalableTag<uint8_t> kU8;
// As many half-precision floats as `kF32` has lanes.
inline constexpr hn::Rebind<hwy::float16_t, hn::ScalableTag<float>> kF16;

using F32 = hn::Vec<hn::ScalableTag<float>>;
using I32 = hn::Vec<hn::ScalableTag<int32_t>>;
using U32 = hn::Vec<hn::ScalableTag<uint32_t>>;
using I16 = hn::Vec<hn::ScalableTag<int16_t>>;
using I8 = hn::Vec<hn::ScalableTag<int8_t>>;
using U8 = hn::Vec<hn::ScalableTag<uint8_t>>;

inline constexpr int kLanes = hn::MaxLanes(kF32);
inline constexpr int kPanelRows = 2 * kLanes;

// The rows of a float product that fit in registers, at two vectors each.
inline constexpr int kFloatRows = 6;

HWY_INLINE F32 LoadHalves(const void* halves) {
  const F32 values = hn::PromoteTo(
      kF32, hn::LoadU(kF16, static_cast<const hwy::float16_t*>(halves)));
#if HWY_TARGET == HWY_SSE2 || HWY_TARGET == HWY_EMU128
  // Highway's emulation reads infinities and NaNs as numbers from 2^16 on.
  return hn::Or(values, hn::VecFromMask(kF32, hn::Ge(hn::Abs(values),
                                                     hn::Set(kF32, 0x1p16f))));
#else
  return values;
#endif
}

// The four bytes at `bytes`, in every word.
template <typename D>
HWY_INLINE hn::Vec<D> BroadcastWord(D d, const void* bytes) {
  float word;
  std::memcpy(&word, bytes, sizeof word);
  return hn::BitCast(d, hn::Set(kF32, word));
}

// These keep a NaN in `x`. Given one, x86's minimum and maximum are their
// second operand. Highway's for Arm would be the other one.
#if HWY_TARGET_IS_NEON
HWY_INLINE F32 AtMost(F32 x, F32 most) {
  return F32(vminq_f32(most.raw, x.raw));
}
HWY_INLINE F32 AtLeast(F32 x, F32 least) {
  return F32(vmaxq_f32(least.raw, x.raw));
}
#else
HWY_INLINE F32 AtMost(F32 x, F32 most) { return hn::Min(most, x); }
HWY_INLINE F32 AtLeast(F32 x, F32 least) { return hn::Max(least, x); }
#endif

HWY_INLINE F32 Within(F32 x, F32 least, F32 most) {
  return AtMost(AtLeast(x, least), most);
}

// Magnitudes are compared as integers, among which NaNs are the largest.
template <int kValues>
HWY_INLINE float LargestMagnitude(const float* x) {
  I32 largest = hn::Zero(kI32);
  for (int i = 0; i < kValues; i += kLanes) {
    largest =
        hn::Max(largest, hn::BitCast(kI32, hn::Abs(hn::LoadU(kF32, x + i))));
  }
  return hwy::BitCastScalar<float>(hn::ReduceMax(kI32, largest));
}

// e^x to about one part in 10^7. It is exactly 1 at 0, and exactly 0 below -80,
// which keeps denormals away. Above 88 it stays at its value there.
HWY_INLINE F32 Exp(F32 x) {
  const auto negligible = hn::Le(x, hn::Set(kF32, -80.0f));
  x = Within(x, hn::Set(kF32, -80.0f), hn::Set(kF32, 88.0f));
  // x = n ln 2 + r, with ln 2 in two parts so that the first product is exact.
  const I32 n = hn::NearestInt(hn::Mul(x, hn::Set(kF32, 1.442695041f)));
  const F32 whole = hn::ConvertTo(kF32, n);
  F32 r = hn::NegMulAdd(whole, hn::Set(kF32, 0.693145751953125f), x);
  r = hn::NegMulAdd(whole, hn::Set(kF32, 1.42860682e-6f), r);
  F32 series = hn::Set(kF32, 1.0f / 5040);
  AMOEBA_UNROLL
  for (const float factorial : {720.f, 120.f, 24.f, 6.f, 2.f, 1.f, 1.f}) {
    series = hn::MulAdd(series, r, hn::Set(kF32, 1 / factorial));
  }
  const I32 power = hn::ShiftLeft<23>(hn::Add(n, hn::Set(kI32, 127)));
  return hn::IfThenZeroElse(negligible,
                            hn::Mul(series, hn::BitCast(kF32, power)));
}

template <int kSize, typename Tile>
HWY_INLINE void CallWithSize(int first, int size, const Tile& tile) {
  if (size == kSize) {
    tile(first, std::integral_constant<int, kSize>());
  } else if constexpr (kSize > 1) {
    CallWithSize<kSize - 1>(first, size, tile);
  }
}

// Cuts `rows` into the fewest tiles of at most `kMost` rows, and calls
// `tile(first_row, size)` with each size as a compile-time constant.
template <int kMost, typename Tile>
HWY_INLINE void ForEachTile(int rows, const Tile& tile) {
  for (int first = 0; first < rows;) {
    const int left = rows - first;
    // Two half tiles hide latency better than a full one and a sliver.
    const int size = left <= kMost      ? left
                     : left < 2 * kMost ? (left + 1) / 2
                                        : kMost;
    CallWithSize<kMost>(first, size, tile);
    first += size;
  }
}

}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // AMOEBA_KERNELS_CPU_SIMD_INL_H_
