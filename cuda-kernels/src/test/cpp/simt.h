// The CUDA built-ins that gradwire's kernels use.
#pragma once

#include "standin.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __shared__ static __attribute__((section("simt_shared")))
#define UNWATCHED __attribute__((no_sanitize("thread"), noinline))

struct Index {
  unsigned x;
};
#define threadIdx (Index{standin::threadNumber})
#define blockIdx (Index{standin::blockNumber})
#define gridDim (Index{standin::blockCount})

struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

inline void* __cvta_global_to_generic(size_t address) { return (void*)address; }
inline int __ffs(unsigned word) { return __builtin_ffs(word); }
inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline float fabsf(float value) { return __builtin_fabsf(value); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }

// A GPU's arithmetic has one NaN.
inline float rounded(float result) {
  if (__builtin_expect(!(fabsf(result) >= 0x1p-126f), 0) && result != 0) {
    return result != result ? __uint_as_float(0x7fffffff) : standin::flushesSubnormals ? 0 : result;
  }
  return result;
}
inline float __fadd_rn(float a, float b) { return rounded(a + b); }
inline float __fsub_rn(float a, float b) { return rounded(a - b); }
inline float __fmul_rn(float a, float b) { return rounded(a * b); }
inline float __fdiv_rn(float a, float b) { return rounded(a / b); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }

template <class T>
UNWATCHED void atomicAdd(T* target, T value) {
  standin::noteAtomic(target, sizeof(T));
  *target += value;
}

template <class T>
UNWATCHED void atomicMax(T* target, T value) {
  standin::noteAtomic(target, sizeof(T));
  *target = *target < value ? value : *target;
}

UNWATCHED inline void atomicXor(unsigned* target, unsigned value) {
  standin::noteAtomic(target, sizeof(value));
  *target ^= value;
}

inline void __syncthreads() { standin::barrier(); }

// The kernels always pass a full warp mask, so masks are ignored and all 32 lanes must call.
template <class T>
inline T __shfl_sync(unsigned, T value, int source) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = standin::exchange(bits)[source];
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int gap) {
  return __shfl_sync(mask, value, (threadIdx.x % 32) ^ gap);
}

template <class T>
inline T __shfl_up_sync(unsigned mask, T value, int gap) {
  int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane < gap ? lane : lane - gap);
}

UNWATCHED inline unsigned __ballot_sync(unsigned, bool vote) {
  const uint64_t* votes = standin::exchange(vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; lane++) {
    ballot |= (unsigned)votes[lane] << lane;
  }
  return ballot;
}
