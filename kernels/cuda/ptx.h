// The instructions of sm_80 that CUDA C++ has no light intrinsic for. The
// emulation has a twin of each.
//
// In the matrix instructions, a lane has g = lane / 4 and t = lane % 4. With e
// values to a register (4 bytes, 2 halves or a float, the first in the low
// bits):
//   a[i] is row g + 8 * (i % 2) of A, from column e * (t + 4 * (i / 2));
//   b[i] is column g of B, from row e * (t + 4 * i);
//   c[i] is row g + 8 * (i / 2), column 2 * t + i % 2 of C.
// Each does C += A * B, where C is 16 by 8.
#ifndef AMOEBA_KERNELS_CUDA_PTX_H_
#define AMOEBA_KERNELS_CUDA_PTX_H_

#include <cstdint>

namespace amoeba::cuda {

__device__ inline void* SharedBase() {
  extern __shared__ uint4 shared_base[];
  return shared_base;
}

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline float HalfToFloat(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Rounds to the nearest, with ties to even.
__device__ inline uint32_t PackHalves(float low, float high) {
  uint32_t bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

// The same for BF16.
__device__ inline uint32_t PackBrainHalves(float low, float high) {
  uint32_t bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

// Loads global memory that no thread of the launch writes. Unlike `__ldg`, two
// loads of one address become one, and unlike a plain load, it is never split.
__device__ inline uint16_t LoadReadOnly(const uint16_t* from) {
  uint16_t value;
  asm("ld.global.nc.u16 %0, [%1];" : "=h"(value) : "l"(from));
  return value;
}

__device__ inline uint32_t LoadReadOnly(const uint32_t* from) {
  uint32_t value;
  asm("ld.global.nc.u32 %0, [%1];" : "=r"(value) : "l"(from));
  return value;
}

__device__ inline uint2 LoadReadOnly(const uint2* from) {
  uint2 value;
  asm("ld.global.nc.v2.u32 {%0,%1}, [%2];"
      : "=r"(value.x), "=r"(value.y)
      : "l"(from));
  return value;
}

__device__ inline void PrefetchToL2(const void* from) {
  asm volatile(
      "prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(from)));
}

// Starts to copy 16 aligned bytes from global to shared memory. If not `real`,
// it reads nothing and writes zeros.
__device__ inline void CopyAsync(void* to, const void* from, bool real = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(SharedAddress(to)), "l"(__cvta_generic_to_global(from)),
                 "r"(real ? 16 : 0)
               : "memory");
}

// Makes a group of the copies that this thread has started since the last.
__device__ inline void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's latest `kPending` groups. Other threads see
// the bytes after a barrier.
template <int kPending>
__device__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Loads four 8 by 8 matrices of halves from shared memory. Lane 8 * i + r gives
// the 16 aligned bytes of row r of matrix i. out[i] is row g of matrix i, from
// column 2 * t.
__device__ inline void LoadMatrices(uint32_t (&out)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(SharedAddress(row))
               : "memory");
}

// The same, but out[i] is column g of matrix i, from row 2 * t.
__device__ inline void LoadTransposed(uint32_t (&out)[4], const void* row) {
  asm volatile(
      "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
      : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
      : "r"(SharedAddress(row))
      : "memory");
}

// Signed bytes, 32 deep.
__device__ inline void MmaInt8(int32_t (&c)[4], const uint32_t (&a)[4],
                               const uint32_t (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// Signed bytes, 16 deep.
__device__ inline void MmaInt8(int32_t (&c)[4], const uint32_t (&a)[2],
                               const uint32_t (&b)[1]) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 "
      "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(b[0]));
}

// F16, 16 deep. The products are exact, but the sum is cut off, not rounded.
__device__ inline void MmaHalf(float (&c)[4], const uint32_t (&a)[4],
                               const uint32_t (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// The same for BF16.
__device__ inline void MmaBrainHalf(float (&c)[4], const uint32_t (&a)[4],
                                    const uint32_t (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// The same for TF32, 8 deep: floats whose low 13 bits are ignored.
__device__ inline void MmaTf32(float (&c)[4], const uint32_t (&a)[4],
                               const uint32_t (&b)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

}  // namespace amoeba::cuda

#endif  // AMOEBA_KERNELS_CUDA_PTX_H_
