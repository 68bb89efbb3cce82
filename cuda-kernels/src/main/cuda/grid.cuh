// Thread indexing, and reductions and scans over a warp or a block. Every kernel runs in blocks of
// THREADS threads and uses a grid-stride loop, so it works with any number of blocks.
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

// groupMax and groupSum reduce over each group of `width` adjacent lanes, where `width` is a power
// of two. All lanes of the warp must call them.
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

// Inclusive prefix sum over the lanes of a warp.
INLINE u64 warpScan(u64 value) {
  for (int gap = 1; gap < LANES; gap *= 2) {
    u64 lower = __shfl_up_sync(ALL_LANES, value, gap);
    value += lane() >= gap ? lower : 0;
  }
  return value;
}

// Exclusive prefix sum over the threads of a block. `totals` is WARPS words of shared memory, which
// must not be reused.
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
