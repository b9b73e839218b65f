#include "kernels/cpu/kernels.h"

namespace amoeba::cpu {

PanelKernel SelectPanelKernel(InstructionSet set, WeightType type) {
  for (const auto find :
       {FloatPanelKernel, ShortBlockPanelKernel, LongBlockPanelKernel,
        LowBitPanelKernel, LevelPanelKernel, Fp8PanelKernel}) {
    if (const PanelKernel kernel = find(set, type)) return kernel;
  }
  return nullptr;
}

}  // namespace amoeba::cpu
