#include "kernels/cpu/kernels.h"

namespace amoeba::cpu {

PanelKernel SelectPanelKernel(InstructionSet set, WeightType type,
                              Centring centring) {
  for (const auto find : {Bf16PanelKernel, FloatPanelKernel, Fp8PanelKernel,
                          CodebookPanelKernel, JoinedPanelKernel}) {
    if (const PanelKernel kernel = find(set, type)) return kernel;
  }
  for (const auto find : {ShortBlockPanelKernel, LongBlockPanelKernel,
                          LowBitPanelKernel, LevelPanelKernel}) {
    if (const PanelKernel kernel = find(set, type, centring)) return kernel;
  }
  return nullptr;
}

}  // namespace amoeba::cpu
