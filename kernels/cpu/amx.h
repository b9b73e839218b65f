// Intel's matrix unit. It has eight tile registers of up to 16 rows of 64
// bytes. A product adds to `sums[m][n]` the dot products of word k of
// `inputs[m]` with word n of `weights[k]`, so no row affects another.
#ifndef AMOEBA_KERNELS_CPU_AMX_H_
#define AMOEBA_KERNELS_CPU_AMX_H_

#include <algorithm>
#include <array>
#include <cstdint>

namespace amoeba::cpu {

// Whether the processor has the unit, and Linux lets this process use it.
bool HasAmx();

inline constexpr int kAmxRows = 16;

// The calling thread's registers, which it holds while this lives. The sums
// are 0 to 3, the inputs 4 and 5, and the weights 6 and 7.
class Amx {
 public:
  // A product takes `rows` inputs.
  explicit Amx(int rows = kAmxRows) {
    struct alignas(64) Shapes {
      std::array<uint8_t, 16> header = {1};
      std::array<uint16_t, 16> bytes = {64, 64, 64, 64, 64, 64, 64, 64};
      std::array<uint8_t, 16> rows = {16, 16, 16, 16, 16, 16, 16, 16};
    } shapes;
    std::fill_n(shapes.rows.begin(), 6, static_cast<uint8_t>(rows));
    asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  Amx(const Amx&) = delete;
  Amx& operator=(const Amx&) = delete;
  ~Amx() { asm volatile("tilerelease"); }

  template <int kTile>
  void Zero() const {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  template <int kTile>
  void Load(const void* rows, int64_t stride) const {
    asm volatile("tileloadd (%1,%2,1), %%tmm%c0"
                 :
                 : "i"(kTile), "r"(rows), "r"(stride)
                 : "memory");
  }
  template <int kTile>
  void Store(void* rows, int64_t stride) const {
    asm volatile("tilestored %%tmm%c0, (%1,%2,1)"
                 :
                 : "i"(kTile), "r"(rows), "r"(stride)
                 : "memory");
  }

  template <int kSums, int kInputs, int kWeights>
  void AddBf16() const {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0"
                 :
                 : "i"(kSums), "i"(kInputs), "i"(kWeights));
  }
  // Inputs are signed bytes.
  template <int kSums, int kInputs, int kWeights, bool kSignedWeights>
  void AddBytes() const {
    if constexpr (kSignedWeights) {
      asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0"
                   :
                   : "i"(kSums), "i"(kInputs), "i"(kWeights));
    } else {
      asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0"
                   :
                   : "i"(kSums), "i"(kInputs), "i"(kWeights));
    }
  }
};

}  // namespace amoeba::cpu

#endif  // AMOEBA_KERNELS_CPU_AMX_H_
