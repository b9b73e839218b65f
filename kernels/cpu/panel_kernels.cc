#include "kernels/cpu/kernels.h"

namespace amoeba::cpu {

PanelKernel SelectPanelKernel(InstructionSet set, WeightType type) {
  const int block_values = Int8BlockValues(type);
  if (block_values == 0) return FloatPanelKernel(set, type);
  if (block_values == 32) return ShortBlockPanelKernel(set, type);
  return LongBlockPanelKernel(set, type);
}

}  // namespace amoeba::cpu
