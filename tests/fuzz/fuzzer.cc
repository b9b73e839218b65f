// libFuzzer's way into the target that $AMOEBA_FUZZ_TARGET names.
#include <cstddef>
#include <cstdint>

#include "base/environment.h"
#include "glog/logging.h"
#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const amoeba::fuzz::Target target =
      amoeba::fuzz::TargetNamed(amoeba::GetEnv("AMOEBA_FUZZ_TARGET").value());
  FLAGS_minloglevel = google::GLOG_ERROR;
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
