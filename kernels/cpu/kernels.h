// The vectorised inner loops, which are compiled once for each instruction set.
// They run on the calling thread; the rest of the back end is plain C++.
#ifndef AMOEBA_KERNELS_CPU_KERNELS_H_
#define AMOEBA_KERNELS_CPU_KERNELS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/activation.h"
#include "base/tensor.h"
#include "kernels/entries.h"
#include "kernels/op_types.h"
#include "kernels/row_ops.h"

namespace amoeba::cpu {

// Best first.
enum class InstructionSet : uint8_t {
  kAmx,         // Differs in its bits from kAvx512Vnni only for BF16 weights.
  kAvx512Bf16,  // Likewise.
  kAvx512Vnni,
  kAvx512,
  kAvx2,
  kNeonDot,
  kPortable
};

inline constexpr auto kInstructionSetNames =
    std::to_array<std::string_view>({"amx", "avx512-bf16", "avx512-vnni",
                                     "avx512", "avx2", "neon-dot", "portable"});

// A run of an input row, rounded to int8 for weights with blocks of `kValues`.
template <int kValues>
struct Int8Block;

template <>
struct Int8Block<32> {
  int8_t quants[32];
  float scale;
  float sum;       // Of `quants`.
  int32_t offset;  // -128 times that: see `kStartsCentred`.
  int16_t sums_of_16[2];
};

template <>
struct alignas(64) Int8Block<256> {
  int8_t quants[256];
  int16_t sums_of_16[16];
  int16_t sums_of_32[8];
  float scale;
};

// What a `PanelKernel` takes as an input row.
enum class InputForm : uint8_t { kLongBlocks, kShortBlocks, kBf16, kFloats };

constexpr InputForm InputFormOf(InstructionSet set, WeightType type) {
  if (const int values = Int8BlockValues(type); values > 0) {
    return values == 32 ? InputForm::kShortBlocks : InputForm::kLongBlocks;
  }
  return set <= InstructionSet::kAvx512Bf16 && type == WeightType::kBF16
             ? InputForm::kBf16
             : InputForm::kFloats;
}

// What `cols` values take once they are rounded. BF16 comes in pairs.
constexpr int64_t RoundedBytes(InputForm form, int cols) {
  if (form == InputForm::kBf16) return int64_t{2} * RoundUp(cols, 2);
  return form == InputForm::kShortBlocks
             ? cols / 32 * int64_t{sizeof(Int8Block<32>)}
             : cols / 256 * int64_t{sizeof(Int8Block<256>)};
}

// The same from one row to the next. That is an odd number of cache lines, so
// that the rows of a tile fall into different sets of the cache.
constexpr int64_t RoundedStride(InputForm form, int cols) {
  return RoundUp(RoundedBytes(form, RoundUp(cols, 256)), 64) | 64;
}

// The most input rows in one call of a `PanelKernel`.
inline constexpr int kTileRows = 64;

// The runs of memory that a thread reads at once: see panel_walk.h.
inline constexpr int kStrands = 4;

// Up to `kStrands` evenly spaced panels of a matrix (see kernels/packing.h).
struct Panels {
  const std::byte* data;
  int64_t stride;
  int count;
  int cols;
  // Set if the panels are fresh copies: what to fetch in their place, and how
  // that is spaced.
  const std::byte* ahead = nullptr;
  int64_t ahead_stride = 0;
  // Whether the matrix unit may multiply quantised ones, with the same result.
  bool amx = false;
};

// Multiplies input rows by panels, and fills `tiles`, which is
// [panels][inputs][panel rows] and aligned to 64 bytes. An input is as
// `InputFormOf` says.
using PanelKernel = void (*)(const Panels& panels,
                             std::span<const std::byte* const> inputs,
                             float* tiles);

// Where the offset of a type's unsigned quants is taken off. The two round
// differently. Only AVX2 has the second, which is the CUDA back end's way.
enum class Centring : uint8_t { kInFloats, kInIntegers };

PanelKernel SelectPanelKernel(InstructionSet set, WeightType type,
                              Centring centring = Centring::kInFloats);

// Each is a translation unit, and gives null for a type that it lacks.
PanelKernel Bf16PanelKernel(InstructionSet set, WeightType type);
PanelKernel FloatPanelKernel(InstructionSet set, WeightType type);
PanelKernel Fp8PanelKernel(InstructionSet set, WeightType type);
PanelKernel ShortBlockPanelKernel(InstructionSet set, WeightType type,
                                  Centring centring);
PanelKernel LongBlockPanelKernel(InstructionSet set, WeightType type,
                                 Centring centring);
PanelKernel LowBitPanelKernel(InstructionSet set, WeightType type,
                              Centring centring);
PanelKernel LevelPanelKernel(InstructionSet set, WeightType type,
                             Centring centring);
PanelKernel CodebookPanelKernel(InstructionSet set, WeightType type);
PanelKernel JoinedPanelKernel(InstructionSet set, WeightType type);

struct VectorKernels {
  int panel_rows;  // Two vectors of floats.

  void (*round)(std::span<const float> row, InputForm form, std::byte* out);
  // Adds `count` values to the start of each of a tile's `rows`.
  void (*bias_tile)(const float* bias, int count, int rows, float* tile);
  // up = activation(gate, up), for tiles of `rows` inputs. `gate` may be null.
  void (*activate_tile)(const Activation& activation, const float* gate,
                        int rows, float* up);
  // Copies the first `count` columns of a tile to `column` of each output.
  void (*store_tile)(const float* tile, std::span<float* const> outputs,
                     int column, int count);
  void (*rms_norm)(std::span<const float> x, const float* weight, float epsilon,
                   float* out);
  // x += scale * delta.
  void (*add_scaled)(const float* delta, float scale, std::span<float> x);
  // One row of `Stream::Combine`.
  void (*combine)(Tensor<const float> parts, const int32_t* rows,
                  std::span<const float> weights, float scale, float* x);
  // One row of `Stream::Gate`. `gates` may be `x`.
  void (*gate)(GateKind kind, std::span<const float> gates, std::span<float> x);
  void (*cap)(float limit, std::span<float> x);
  // One row and head of `Stream::DeltaRule`. `to` may be `from`.
  void (*delta_rule)(const DeltaInputs& inputs, const float* from, float* to,
                     float* out);
};
VectorKernels SelectVectorKernels(InstructionSet set);

// The most queries in an `AttentionTask`.
inline constexpr int kTaskQueries = 48;

// Consecutive queries of one sequence that share a KV head. Query q is head
// q % group of that KV head, in row q / group of the sequence.
struct AttentionTask {
  const SequenceRows* sequence;
  int kv_head;
  int first_query;
  int queries;
};

// The floats of scratch that a task needs, aligned to 64 bytes: its sums, the
// half-precision values of a latent page, and the halves of a quantised one.
constexpr int AttentionScratchFloats(int head_dim) {
  return (kTaskQueries + kPageTokens / 2 + kPageTokens) * RoundUp(head_dim, 32);
}

struct AttentionKernels {
  // Stores one row's keys and values in slot `slot` of page `page`.
  void (*store)(const float* keys, const float* values, const KvPages& kv,
                int page, int slot);
  void (*attend)(const AttentionParams& params, const AttentionTask& task,
                 Tensor<const float> queries, const KvPages& kv, float* scratch,
                 Tensor<float> out);
};
AttentionKernels SelectAttentionKernels(InstructionSet set);

// At most `kTaskQueries` heads of one row that share a KV head and a choice.
struct EntryTask {
  int row;
  RowPlace places[2];  // By source.
  int first_head;
  int heads;
};

// Their scratch is that of attention.
struct EntryKernels {
  // Scores the entries from `first` on, as `IndexParams` says. `weights` may be
  // null if there is one head.
  void (*score)(Tensor<const float> heads, const float* weights,
                const EntryPages& pages, std::span<const int32_t> table,
                int first, std::span<float> scores, float* scratch);
  void (*attend)(const EntryAttention& params, const EntryTask& task,
                 Tensor<const float> queries, float* scratch,
                 Tensor<float> out);
};
EntryKernels SelectEntryKernels(InstructionSet set);

}  // namespace amoeba::cpu

// The version of `FUNCTION` for `set`, in a file that Highway has compiled for
// each target. Highway's own dispatch is global, and a cluster may have to
// agree on less than a machine's best.
#define AMOEBA_FOR_INSTRUCTION_SET(set, FUNCTION)                 \
  (std::array<decltype(&HWY_STATIC_DISPATCH(FUNCTION)), 7>{       \
      HWY_CHOOSE_AVX3_DL(FUNCTION), HWY_CHOOSE_AVX3_DL(FUNCTION), \
      HWY_CHOOSE_AVX3_DL(FUNCTION), HWY_CHOOSE_AVX3(FUNCTION),    \
      HWY_CHOOSE_AVX2(FUNCTION), HWY_CHOOSE_NEON_BF16(FUNCTION),  \
      &HWY_STATIC_DISPATCH(FUNCTION)}[static_cast<int>(set)])

#endif  // AMOEBA_KERNELS_CPU_KERNELS_H_
