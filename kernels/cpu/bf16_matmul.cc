// The panel kernels for BF16 weights where the processor has BF16 dot products,
// in vectors or in a matrix unit. Inputs are BF16 too. Their products are
// exact, and are summed in single precision.

#include "kernels/cpu/amx.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/panel_walk.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/bf16_matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace amoeba::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3_DL

constexpr int kColumnBytes = 2 * kPanelRows;
// Between two fetches.
constexpr int kRunColumns = 8;
// More rows' addresses would not fit in registers.
constexpr int kDotRows = 8;

// Highway has this only in a target of its own, for which every other kernel
// would be compiled once more.
HWY_INLINE void AddPairs(I16 weights, I16 x, F32& sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(weights.raw), "v"(x.raw));
}

// Adds `stretch`, whose blocks are columns, to the next `kRows` rows of its
// tile. Of each eight outputs, a row's first vector has four, and its second
// the other four.
template <int kRows>
HWY_NOINLINE void AddColumns(Stretch& stretch, const std::byte* const* inputs,
                             int fetch_bytes) {
  F32 sums[kRows][2];
  const std::byte* x[kRows];
  AMOEBA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    sums[row][0] = hn::Load(kF32, stretch.tile + row * kPanelRows);
    sums[row][1] = hn::Load(kF32, stretch.tile + row * kPanelRows + kLanes);
    x[row] = inputs[row] + 2 * stretch.first;
  }
  const auto* weights = reinterpret_cast<const int16_t*>(stretch.weights);
  const auto load = [&](int64_t col) HWY_ATTR {
    return hn::LoadU(kI16, weights + col * kPanelRows);
  };
  const auto add = [&](int64_t col, I16 next) HWY_ATTR {
    const I16 low = hn::InterleaveLower(kI16, load(col), next);
    const I16 high = hn::InterleaveUpper(kI16, load(col), next);
    AMOEBA_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const I16 pair = BroadcastWord(kI16, x[row] + 2 * col);
      AddPairs(low, pair, sums[row][0]);
      AddPairs(high, pair, sums[row][1]);
    }
  };
  Fetcher fetcher = stretch.fetcher;
  const int64_t cols = stretch.blocks;
  int64_t col = 0;
  for (; col + kRunColumns <= cols; col += kRunColumns) {
    fetcher.Fetch(fetch_bytes);
    AMOEBA_UNROLL
    for (int i = 0; i < kRunColumns; i += 2) add(col + i, load(col + i + 1));
  }
  for (; col < cols; col += 2) {
    add(col, col + 1 < cols ? load(col + 1) : hn::Zero(kI16));
  }
  AMOEBA_UNROLL
  for (int row = 0; row < kRows; ++row) {
    hn::Store(sums[row][0], kF32, stretch.tile + row * kPanelRows);
    hn::Store(sums[row][1], kF32, stretch.tile + row * kPanelRows + kLanes);
  }
  stretch.fetcher = fetcher;
  stretch.tile += kRows * kPanelRows;
}

// Undoes the order in which both kernels keep outputs. `sums` may be `tiles`.
void SortOutputs(const float* sums, int rows, float* tiles) {
  static constexpr auto kPlaces = [] {
    std::array<int32_t, kPanelRows> places = {};
    for (int i = 0; i < kPanelRows; ++i) {
      places[i] = i / 4 % 2 * kLanes + i / 8 * 4 + i % 4;
    }
    return places;
  }();
  const auto first = hn::SetTableIndices(kF32, &kPlaces[0]);
  const auto second = hn::SetTableIndices(kF32, &kPlaces[kLanes]);
  for (int row = 0; row < rows; ++row, tiles += kPanelRows) {
    const F32 low = hn::Load(kF32, sums + row * kPanelRows);
    const F32 high = hn::Load(kF32, sums + row * kPanelRows + kLanes);
    hn::Store(hn::TwoTablesLookupLanes(kF32, low, high, first), kF32, tiles);
    hn::Store(hn::TwoTablesLookupLanes(kF32, low, high, second), kF32,
              tiles + kLanes);
  }
}

void MultiplyPanels(const Panels& panels,
                    std::span<const std::byte* const> inputs, float* tiles) {
  const int rows = static_cast<int>(inputs.size());
  const int passes = CeilDiv(rows, kDotRows);
  const int fetch_bytes =
      CeilDiv(kRunColumns * kColumnBytes, kStrands * passes);
  WalkPanels(panels, panels.cols, kColumnBytes, passes == 1 ? 64 : 256, tiles,
             inputs.size() * kPanelRows, [&](Stretch stretch) {
               ForEachTile<kDotRows>(rows, [&](int first, auto size) {
                 AddColumns<size>(stretch, &inputs[first], fetch_bytes);
               });
             });
  SortOutputs(tiles, panels.count * rows, tiles);
}

// The columns of one product of the matrix unit, and the most such steps whose
// operands fit in the first-level cache.
constexpr int kStepColumns = 32;
constexpr int kMostSteps = 4;

// For one step: the inputs of every row, and the weights as [pairs][sides].
using StepInputs = std::array<I16, kTileRows>;
using StepWeights = std::array<I16, kStepColumns>;

// These two fill a short last step up with zeros.
void GatherInputs(std::span<const std::byte* const> inputs,
                  const Stretch& stretch, StepInputs* steps) {
  for (size_t row = 0; row < inputs.size(); ++row) {
    const auto* x =
        reinterpret_cast<const int16_t*>(inputs[row]) + stretch.first;
    for (int col = 0; col < stretch.blocks; col += kStepColumns) {
      const int left = stretch.blocks - col;
      steps[col / kStepColumns][row] = left >= kStepColumns
                                           ? hn::LoadU(kI16, x + col)
                                           : hn::LoadN(kI16, x + col, left);
    }
  }
}

HWY_INLINE void PairColumns(Stretch& stretch, int fetch_bytes,
                            StepWeights* steps) {
  const auto* weights = reinterpret_cast<const int16_t*>(stretch.weights);
  const int cols = stretch.blocks;
  const auto load = [&](int col) HWY_ATTR {
    return col < cols ? hn::LoadU(kI16, weights + col * kPanelRows)
                      : hn::Zero(kI16);
  };
  for (int run = 0; run < RoundUp(cols, kStepColumns); run += kRunColumns) {
    stretch.fetcher.Fetch(fetch_bytes);
    I16* pairs = &steps[run / kStepColumns][run % kStepColumns];
    AMOEBA_UNROLL
    for (int i = 0; i < kRunColumns; i += 2) {
      const I16 first = load(run + i);
      const I16 second = load(run + i + 1);
      pairs[i] = hn::InterleaveLower(kI16, first, second);
      pairs[i + 1] = hn::InterleaveUpper(kI16, first, second);
    }
  }
}

// The unit takes even a single input, since vectors would round differently.
// It works on whole registers, whose spare rows hold anything and are dropped.
void MultiplyOnAmx(const Panels& panels,
                   std::span<const std::byte* const> inputs, float* tiles) {
  constexpr int kStride = 4 * kPanelRows;
  constexpr int kRegisterSums = kAmxRows * kPanelRows;
  const int rows = static_cast<int>(inputs.size());
  const int panel_sums = CeilDiv(rows, kAmxRows) * kRegisterSums;
  const int passes = CeilDiv(rows, 2 * kAmxRows);
  const bool few = rows <= 4;
  // With many rows, pairing is too brief to have a share of the fetches.
  constexpr int kStepFetch = kStepColumns * kColumnBytes / kStrands;
  const int pairing_fetch =
      few ? kStepFetch / 2 / (kStepColumns / kRunColumns) : 0;
  const Amx amx(std::min(rows, kAmxRows));
  alignas(64) float sums[kStrands * kTileRows * kPanelRows];
  StepInputs x[kMostSteps];
  StepWeights weights[kMostSteps];
  const auto add = [&](Stretch stretch) HWY_ATTR {
    if (stretch.tile == sums) GatherInputs(inputs, stretch, x);
    PairColumns(stretch, pairing_fetch, weights);
    for (int row = 0; row < rows; row += 2 * kAmxRows) {
      const bool both = row + kAmxRows < rows;
      float* out = stretch.tile + row * kPanelRows;
      amx.Load<0>(out, kStride);
      amx.Load<1>(out + kLanes, kStride);
      if (both) {
        amx.Load<2>(out + kRegisterSums, kStride);
        amx.Load<3>(out + kRegisterSums + kLanes, kStride);
      }
      for (int step = 0; step < CeilDiv(stretch.blocks, kStepColumns); ++step) {
        if (few) {
          stretch.fetcher.Fetch(kStepFetch / 2);
        } else {
          stretch.fetcher.Fetch<2>(kStepFetch / passes);
        }
        amx.Load<4>(&x[step][row], sizeof(I16));
        amx.Load<6>(&weights[step][0], kStride);
        amx.AddBf16<0, 4, 6>();
        amx.Load<7>(&weights[step][1], kStride);
        amx.AddBf16<1, 4, 7>();
        if (!both) continue;
        amx.Load<5>(&x[step][row + kAmxRows], sizeof(I16));
        amx.AddBf16<2, 5, 6>();
        amx.AddBf16<3, 5, 7>();
      }
      amx.Store<0>(out, kStride);
      amx.Store<1>(out + kLanes, kStride);
      if (both) {
        amx.Store<2>(out + kRegisterSums, kStride);
        amx.Store<3>(out + kRegisterSums + kLanes, kStride);
      }
    }
  };
  WalkPanels(panels, panels.cols, kColumnBytes,
             (few ? 1 : kMostSteps) * kStepColumns, sums, panel_sums, add);
  for (int panel = 0; panel < panels.count; ++panel) {
    SortOutputs(sums + panel * panel_sums, rows,
                tiles + panel * rows * kPanelRows);
  }
}

PanelKernel Kernel(InstructionSet set) {
  return set == InstructionSet::kAmx ? MultiplyOnAmx : MultiplyPanels;
}

#else

PanelKernel Kernel(InstructionSet) { return nullptr; }

#endif

}  // namespace
}  // namespace amoeba::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace amoeba::cpu {

PanelKernel Bf16PanelKernel(InstructionSet set, WeightType type) {
  return InputFormOf(set, type) == InputForm::kBf16
             ? AMOEBA_FOR_INSTRUCTION_SET(set, Kernel)(set)
             : nullptr;
}

}  // namespace amoeba::cpu
#endif
