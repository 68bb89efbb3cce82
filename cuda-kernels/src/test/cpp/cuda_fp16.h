// The conversions of NVIDIA's header that the kernels use. As on a GPU, a NaN loses its payload.
#pragma once

struct __half {
  unsigned short bits;
};

inline __half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(__half half) { return half.bits; }

inline float __half2float(__half half) {
  int exponent = half.bits >> 10 & 31;
  int fraction = half.bits & 1023;
  if (exponent == 31 && fraction != 0) {
    return __uint_as_float(0x7fffffff);
  }
  float magnitude = exponent == 31  ? __builtin_inff()
                    : exponent == 0 ? __builtin_ldexpf(fraction, -24)
                                    : __builtin_ldexpf(1024 + fraction, exponent - 25);
  return half.bits & 0x8000 ? -magnitude : magnitude;
}

inline __half __float2half_rn(float value) {
  if (value != value) {
    return {0x7fff};
  }
  int exponent = (int)(__float_as_uint(value) >> 23 & 255) - 127;
  exponent = exponent < -14 ? -14 : exponent;
  int bits = 0x7c00;
  if (exponent <= 15) {
    bits = (exponent + 14) * 1024 + (int)__builtin_rintf(__builtin_ldexpf(fabsf(value), 10 - exponent));
  }
  return {(unsigned short)((__float_as_uint(value) >> 16 & 0x8000) | bits)};
}
