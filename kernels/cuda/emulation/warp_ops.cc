#include "kernels/cuda/emulation/warp_ops.h"

#include <glog/logging.h>

#include <cmath>
#include <cstring>

#include "base/half.h"
#include "kernels/cuda/emulation/block.h"

namespace amoeba::cuda::emulation {
namespace {

template <typename Operands>
Operands& Of(Lanes lanes, int lane) {
  return *static_cast<Operands*>(lanes[lane]);
}

struct MatrixLoad {
  uint32_t* out;
  const void* row;
};

template <bool kTransposed>
void ExchangeMatrices(Lanes lanes) {
  uint16_t rows[kWarpLanes][8];
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const void* row = Of<MatrixLoad>(lanes, lane).row;
    CheckSharedVector(row);
    std::memcpy(rows[lane], row, sizeof(rows[lane]));
  }
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const int g = lane / 4;
    const int t = lane % 4;
    for (int i = 0; i < 4; ++i) {
      const auto at = [&](int j) -> uint32_t {
        return kTransposed ? rows[8 * i + j][g] : rows[8 * i + g][j];
      };
      Of<MatrixLoad>(lanes, lane).out[i] = at(2 * t) | at(2 * t + 1) << 16;
    }
  }
}

// The formats of A and B: how a register holds them, and how they are summed.
struct Int8 {
  using Value = int16_t;
  using Sum = int32_t;
  using Result = int32_t;
  static constexpr int kPerRegister = 4;

  static Value Unpack(uint32_t bits, int i) {
    return static_cast<int8_t>(bits >> 8 * i);
  }
  static Result Finish(Sum sum) { return sum; }
};

struct Floating {
  using Value = double;
  using Sum = double;
  using Result = float;

  // Tensor cores cut a sum off, so their errors add up rather than cancel.
  static Result Finish(Sum sum) {
    constexpr int kSpareBits = 52 - 23;
    return static_cast<float>(std::bit_cast<double>(
        std::bit_cast<uint64_t>(sum) >> kSpareBits << kSpareBits));
  }
};

struct Half : Floating {
  static constexpr int kPerRegister = 2;
  static Value Unpack(uint32_t bits, int i) {
    return HalfToFloat(bits >> 16 * i);
  }
};

struct BrainHalf : Floating {
  static constexpr int kPerRegister = 2;
  static Value Unpack(uint32_t bits, int i) {
    return std::bit_cast<float>(bits >> 16 * i << 16);
  }
};

struct Tf32 : Floating {
  static constexpr int kPerRegister = 1;
  static Value Unpack(uint32_t bits, int /*i*/) {
    return std::bit_cast<float>(bits >> 13 << 13);
  }
};

template <typename Format>
struct Fragments {
  Format::Result* c;
  const uint32_t* a;
  const uint32_t* b;
};

// `kSteps` is the number of registers that a lane has of B.
template <typename Format, int kSteps>
void ExchangeProduct(Lanes lanes) {
  constexpr int kEach = Format::kPerRegister;
  constexpr int kDepth = 4 * kEach * kSteps;
  typename Format::Value a[16][kDepth];
  typename Format::Value b[8][kDepth];
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    const auto& own = Of<Fragments<Format>>(lanes, lane);
    const int g = lane / 4;
    for (int step = 0; step < kSteps; ++step) {
      for (int i = 0; i < kEach; ++i) {
        const int k = kEach * (lane % 4 + 4 * step) + i;
        a[g][k] = Format::Unpack(own.a[2 * step], i);
        a[g + 8][k] = Format::Unpack(own.a[2 * step + 1], i);
        b[g][k] = Format::Unpack(own.b[step], i);
      }
    }
  }
  for (int lane = 0; lane < kWarpLanes; ++lane) {
    auto* c = Of<Fragments<Format>>(lanes, lane).c;
    for (int i = 0; i < 4; ++i) {
      const auto& row = a[lane / 4 + 8 * (i / 2)];
      const auto& column = b[2 * (lane % 4) + i % 2];
      typename Format::Sum sum = c[i];
      for (int k = 0; k < kDepth; ++k) sum += row[k] * column[k];
      c[i] = Format::Finish(sum);
    }
  }
}

template <typename Format, int kSteps>
void Multiply(Site site, Fragments<Format> fragments) {
  MeetWarp(site, &fragments, ExchangeProduct<Format, kSteps>);
}

}  // namespace

uint32_t PackHalves(float low, float high) {
  return FloatToHalf(low) | uint32_t{FloatToHalf(high)} << 16;
}

uint32_t PackBrainHalves(float low, float high) {
  const auto round = [](float value) -> uint32_t {
    const auto bits = std::bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7FFF
                             : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

uint64_t Shuffle(Site site, unsigned mask, uint64_t value, int lane) {
  struct Operands {
    uint64_t value;
    int source;
    uint64_t result;
  };
  CHECK_EQ(mask, 0xFFFFFFFF) << "only whole warps are emulated";
  Operands operands = {value, lane & (kWarpLanes - 1)};
  MeetWarp(site, &operands, [](Lanes lanes) {
    for (int i = 0; i < kWarpLanes; ++i) {
      auto& own = Of<Operands>(lanes, i);
      own.result = Of<Operands>(lanes, own.source).value;
    }
  });
  return operands.result;
}

void LoadMatrices(uint32_t (&out)[4], const void* row, Site site) {
  MatrixLoad load = {out, row};
  MeetWarp(site, &load, ExchangeMatrices<false>);
}

void LoadTransposed(uint32_t (&out)[4], const void* row, Site site) {
  MatrixLoad load = {out, row};
  MeetWarp(site, &load, ExchangeMatrices<true>);
}

void MmaInt8(int32_t (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
             Site site) {
  Multiply<Int8, 2>(site, {c, a, b});
}

void MmaInt8(int32_t (&c)[4], const uint32_t (&a)[2], const uint32_t (&b)[1],
             Site site) {
  Multiply<Int8, 1>(site, {c, a, b});
}

void MmaHalf(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
             Site site) {
  Multiply<Half, 2>(site, {c, a, b});
}

void MmaBrainHalf(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
                  Site site) {
  Multiply<BrainHalf, 2>(site, {c, a, b});
}

void MmaTf32(float (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2],
             Site site) {
  Multiply<Tf32, 2>(site, {c, a, b});
}

}  // namespace amoeba::cuda::emulation
