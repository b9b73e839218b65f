#include "kernels/cpu/amx.h"

#ifdef __x86_64__
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace amoeba::cpu {

bool HasAmx() {
#ifdef __x86_64__
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA, of Linux 5.16.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  static const bool granted =
      __builtin_cpu_supports("amx-bf16") &&
      __builtin_cpu_supports("amx-int8") &&
      syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
#else
  return false;
#endif
}

}  // namespace amoeba::cpu
