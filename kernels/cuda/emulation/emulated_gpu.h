// gpu.h for tests: one device, which runs kernels on the host. `OpenGpu`
// follows any changes to its description.
//
// Queued work runs only when something waits for it, so a missing wait or a
// buffer that is reused too soon gives wrong results. Fresh memory holds NaNs.
// The process ends on what a GPU would refuse: a launch of an impossible shape,
// a misaligned access, one past the end of a buffer and, if the processor has
// protection keys, host code that touches device memory.
#ifndef AMOEBA_KERNELS_CUDA_EMULATION_EMULATED_GPU_H_
#define AMOEBA_KERNELS_CUDA_EMULATION_EMULATED_GPU_H_

namespace amoeba::cuda::emulation {

// Whether host code is kept out of device memory on this processor.
bool ProtectsDeviceMemory();

}  // namespace amoeba::cuda::emulation

#endif  // AMOEBA_KERNELS_CUDA_EMULATION_EMULATED_GPU_H_
