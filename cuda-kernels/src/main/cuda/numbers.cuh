// Arithmetic that gives the same bits as the scalar Java kernels. Each operation has an explicit
// rounding mode, so that no compiler fuses two of them.
#pragma once

#include <cuda_fp16.h>

#include "grid.cuh"

// The ordinals of DataType.
enum Type { FLOAT32, FLOAT16, BFLOAT16 };

constexpr u32 SIGN_BIT = 0x80000000u;
constexpr u32 INFINITE_KEY = 0x7f800000u;
constexpr u32 NAN_BITS = 0x7fc00000u;
constexpr float LARGEST_FLOAT = 0x1.fffffep127f;
constexpr float LEAST_NORMAL = 0x1p-126f;

INLINE float add(float a, float b) { return __fadd_rn(a, b); }
INLINE float times(float a, float b) { return __fmul_rn(a, b); }
INLINE float over(float a, float b) { return __fdiv_rn(a, b); }
INLINE u32 bitsOf(float value) { return __float_as_uint(value); }
INLINE float floatOf(u32 bits) { return __uint_as_float(bits); }

// A value's key: the bits of its magnitude. Keys sort like magnitudes, with NaN above infinity.
INLINE u32 keyOf(float value) { return bitsOf(value) & ~SIGN_BIT; }
INLINE bool isNan(float value) { return keyOf(value) > INFINITE_KEY; }
INLINE bool isFinite(float value) { return keyOf(value) < INFINITE_KEY; }

INLINE float withSignOf(float value, float magnitude) {
  return floatOf(bitsOf(magnitude) | (bitsOf(value) & SIGN_BIT));
}

// The last step of a weighted sum: divides, and replaces any NaN with the canonical NaN.
INLINE float finish(float sum, float divisor) {
  if (isNan(sum)) {
    return floatOf(NAN_BITS);
  }
  return divisor == 1 || (sum == 0 && divisor > 0) ? sum : over(sum, divisor);
}

// Clamps the magnitude to `limit`, and maps NaN to zero.
INLINE float clamp(float value, float limit) {
  return fabsf(value) <= limit ? value : isNan(value) ? 0 : withSignOf(value, limit);
}

INLINE float largestOf(int type) {
  return type == FLOAT32 ? LARGEST_FLOAT : type == FLOAT16 ? 65504.0f : 0x1.fep127f;
}

// Clamps a finite value to the range of a type.
INLINE float fit(float value, int type) {
  return isFinite(value) ? clamp(value, largestOf(type)) : value;
}

// The hardware's conversions drop a NaN's payload, which a lossless copy must keep.
INLINE float widen(u32 half, int type) {
  if (type == BFLOAT16) {
    return floatOf(half << 16);
  }
  if ((half & 0x7fff) > 0x7c00) {
    return floatOf((half & 0x8000) << 16 | INFINITE_KEY | (half & 0x3ff) << 13);
  }
  return __half2float(__ushort_as_half((u16)half));
}

INLINE u32 narrow(float value, int type) {
  u32 bits = bitsOf(value);
  if (type == BFLOAT16) {
    return isNan(value) ? bits >> 16 | (bits & 0x7f0000 ? 0 : 0x40)
                        : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  if (isNan(value)) {
    u32 payload = bits >> 13 & 0x3ff;
    return (bits >> 16 & 0x8000) | 0x7c00 | (payload ? payload : 0x200);
  }
  return __half_as_ushort(__float2half_rn(value));
}
