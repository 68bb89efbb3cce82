// A thread's place in the grid, and what the threads of a warp or a block compute together.
//
// Every kernel runs in blocks of THREADS, and strides over its work with any number of blocks.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr int THREADS = 256;
constexpr int LANES = 32;
constexpr int WARPS = THREADS / LANES;
constexpr u32 ALL_LANES = 0xffffffffu;

#define KERNEL extern "C" __global__ void
#define INLINE static __device__ __forceinline__
#define OUTLINE static __device__ __noinline__

INLINE int lane() { return threadIdx.x % LANES; }
INLINE i64 threadIndex() { return (i64)blockIdx.x * THREADS + threadIdx.x; }
INLINE i64 threadCount() { return (i64)gridDim.x * THREADS; }
INLINE i64 warpIndex() { return threadIndex() / LANES; }
INLINE i64 warpCount() { return threadCount() / LANES; }

template <class T>
INLINE T least(T a, T b) { return a < b ? a : b; }

template <class T>
INLINE T most(T a, T b) { return a < b ? b : a; }

// These two combine each group of `width` neighbouring lanes, a power of two. The whole warp calls.
template <class T>
INLINE T groupMax(T value, int width = LANES) {
  for (int gap = 1; gap < width; gap *= 2) {
    value = most(value, __shfl_xor_sync(ALL_LANES, value, gap));
  }
  return value;
}

template <class T>
INLINE T groupSum(T value, int width = LANES) {
  for (int gap = 1; gap < width; gap *= 2) {
    value += __shfl_xor_sync(ALL_LANES, value, gap);
  }
  return value;
}

// The sum over this lane and those below it.
INLINE u64 warpScan(u64 value) {
  for (int gap = 1; gap < LANES; gap *= 2) {
    u64 lower = __shfl_up_sync(ALL_LANES, value, gap);
    value += lane() >= gap ? lower : 0;
  }
  return value;
}

// The sum over the threads below this one. `totals` is WARPS words of shared memory, used once.
INLINE u64 sumBefore(u64 value, u64* totals) {
  u64 sum = warpScan(value);
  if (lane() == LANES - 1) {
    totals[threadIdx.x / LANES] = sum;
  }
  __syncthreads();
  for (u32 warp = 0; warp < threadIdx.x / LANES; warp++) {
    sum += totals[warp];
  }
  return sum - value;
}
