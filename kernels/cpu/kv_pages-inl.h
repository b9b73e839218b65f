// The CPU's layout of a KV page.
//
// Each KV head has its keys as [dim][slot] and then its values as [slot][dim].
// In a quantised page, the int8s of the keys are followed by their scales as
// [block][slot], and those of the values by theirs as [slot][block].

#include <algorithm>

#include "base/half.h"
#include "kernels/op_types.h"

// Highway includes this file once for each target.
#if defined(AMOEBA_KERNELS_CPU_KV_PAGES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AMOEBA_KERNELS_CPU_KV_PAGES_INL_H_
#undef AMOEBA_KERNELS_CPU_KV_PAGES_INL_H_
#else
#define AMOEBA_KERNELS_CPU_KV_PAGES_INL_H_
#endif

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {

inline constexpr hn::Rebind<int8_t, hn::ScalableTag<float>> kNarrowI8;

inline std::byte* HeadAt(const KvPages& kv, int page, int head) {
  return kv.data + page * kv.page_stride + head * kv.head_bytes();
}

// One KV head of a page of halves.
struct HeadPage {
  HeadPage(const KvPages& kv, void* data)
      : padded_dim(RoundUp(kv.head_dim, kKvBlockValues)),
        keys(static_cast<hwy::float16_t*>(data)),
        values(keys + padded_dim * kPageTokens) {}

  int64_t padded_dim;
  hwy::float16_t* keys;
  hwy::float16_t* values;
};

// The keys or the values of one KV head of a quantised page.
struct Q8Half {
  Q8Half(const KvPages& kv, std::byte* head, bool values)
      : blocks(CeilDiv(kv.head_dim, kKvBlockValues)),
        steps(reinterpret_cast<int8_t*>(head +
                                        (values ? kv.head_bytes() / 2 : 0))),
        scales(reinterpret_cast<uint16_t*>(steps + blocks * kKvBlockValues *
                                                       kPageTokens)) {}

  int64_t blocks;
  int8_t* steps;
  uint16_t* scales;
};

// A vector of a head from `dim` on, with zeros past the head's end.
HWY_INLINE F32 LoadClamped(const KvPages& kv, const float* head, int64_t dim) {
  const F32 x =
      hn::LoadN(kF32, head + dim, std::max<int64_t>(kv.head_dim - dim, 0));
  const F32 nan_unless_finite = hn::Sub(x, x);
  return hn::Sub(
      hn::Clamp(x, hn::Set(kF32, -kMaxHalf), hn::Set(kF32, kMaxHalf)),
      nan_unless_finite);
}

// Rounds one block of a head, and returns its scale.
HWY_INLINE uint16_t RoundKvBlock(const KvPages& kv, const float* head,
                                 int64_t block, int8_t* steps) {
  HWY_ALIGN float values[kKvBlockValues];
  for (int i = 0; i < kKvBlockValues; i += kLanes) {
    hn::Store(LoadClamped(kv, head, block * kKvBlockValues + i), kF32,
              values + i);
  }
  const uint16_t bits = FloatToHalf(
      std::min(LargestMagnitude<kKvBlockValues>(values) / 127, kMaxKvScale));
  const F32 scale = hn::Set(kF32, HalfToFloat(bits));
  const F32 most = hn::Set(kF32, 127.0f);
  for (int i = 0; i < kKvBlockValues; i += kLanes) {
    const F32 exact =
        hn::IfThenElseZero(hn::Gt(scale, hn::Zero(kF32)),
                           hn::Div(hn::Load(kF32, values + i), scale));
    hn::StoreU(hn::DemoteTo(kNarrowI8, hn::NearestInt(hn::Clamp(
                                           exact, hn::Neg(most), most))),
               kNarrowI8, steps + i);
  }
  return bits;
}

inline void StoreQ8(const float* key, const float* value, const KvPages& kv,
                    std::byte* head, int slot) {
  const Q8Half keys(kv, head, false);
  for (int64_t block = 0; block < keys.blocks; ++block) {
    int8_t steps[kKvBlockValues];
    keys.scales[block * kPageTokens + slot] =
        RoundKvBlock(kv, key, block, steps);
    for (int i = 0; i < kKvBlockValues; ++i) {
      keys.steps[(block * kKvBlockValues + i) * kPageTokens + slot] = steps[i];
    }
    if (kv.latent_dim > 0) continue;
    const Q8Half values(kv, head, true);
    const int64_t place = slot * values.blocks + block;
    values.scales[place] =
        RoundKvBlock(kv, value, block, values.steps + place * kKvBlockValues);
  }
}

inline void StoreHalves(const float* key, const float* value, const KvPages& kv,
                        std::byte* head, int slot) {
  const HeadPage to(kv, head);
  for (int64_t dim = 0; dim < kv.head_dim; dim += kLanes) {
    if (kv.latent_dim == 0) {
      hn::StoreU(hn::DemoteTo(kF16, LoadClamped(kv, value, dim)), kF16,
                 to.values + slot * to.padded_dim + dim);
    }
    hwy::float16_t halves[kLanes];
    hn::StoreU(hn::DemoteTo(kF16, LoadClamped(kv, key, dim)), kF16, halves);
    for (int64_t i = 0; i < kLanes; ++i)
      to.keys[(dim + i) * kPageTokens + slot] = halves[i];
  }
}

inline void Store(const float* keys, const float* values, const KvPages& kv,
                  int page, int slot) {
  for (int64_t head = 0; head < kv.kv_heads; ++head) {
    (kv.type == KvType::kQ8 ? StoreQ8 : StoreHalves)(
        keys + head * kv.head_dim, values + head * kv.head_dim, kv,
        HeadAt(kv, page, static_cast<int>(head)), slot);
  }
}

HWY_INLINE void Widen(const int8_t* steps, F32 scale, hwy::float16_t* to) {
  const F32 values =
      hn::ConvertTo(kF32, hn::PromoteTo(kI32, hn::LoadU(kNarrowI8, steps)));
  hn::StoreU(hn::DemoteTo(kF16, hn::Mul(values, scale)), kF16, to);
}

// A head of a page as halves. A quantised one is first widened into `room`.
inline HeadPage ReadPage(const KvPages& kv, int page, int kv_head, void* room) {
  std::byte* head = HeadAt(kv, page, kv_head);
  if (kv.type == KvType::kF16) return {kv, head};
  const HeadPage to(kv, room);
  const Q8Half keys(kv, head, false);
  for (int64_t block = 0; block < keys.blocks; ++block) {
    for (int slot = 0; slot < kPageTokens; slot += kLanes) {
      const F32 scale = LoadHalves(keys.scales + block * kPageTokens + slot);
      for (int dim = 0; dim < kKvBlockValues; ++dim) {
        const int64_t i = (block * kKvBlockValues + dim) * kPageTokens + slot;
        Widen(keys.steps + i, scale, to.keys + i);
      }
    }
  }
  if (kv.latent_dim > 0) return to;
  const Q8Half values(kv, head, true);
  for (int64_t first = 0; first < kPageTokens * values.blocks;
       first += kLanes) {
    HWY_ALIGN float scales[kLanes];
    hn::Store(LoadHalves(values.scales + first), kF32, scales);
    for (int block = 0; block < kLanes; ++block) {
      for (int dim = 0; dim < kKvBlockValues; dim += kLanes) {
        const int64_t i = (first + block) * kKvBlockValues + dim;
        Widen(values.steps + i, hn::Set(kF32, scales[block]), to.values + i);
      }
    }
  }
  return to;
}

}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // AMOEBA_KERNELS_CPU_KV_PAGES_INL_H_
