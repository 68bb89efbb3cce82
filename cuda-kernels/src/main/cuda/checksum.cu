// Computes the CRC-32C of a tensor's elements as fp32, so that replicas can compare weights without
// copying them to the host. A CRC is a sum of polynomials over GF(2): word i of n is multiplied by
// x^(32 (n - i)). So each thread sums the words of its stride by Horner's rule and shifts that sum
// to its position, and the sums are XORed in any order. A word's top bit is its x^0, as in the
// usual reflected form.
#include "tensor.cuh"

constexpr u32 CASTAGNOLI = 0x82f63b78u;
constexpr u32 ONE = 0x80000000u;

OUTLINE u32 product(u32 a, u32 b) {
  u32 sum = 0;
#pragma unroll 1
  for (; a != 0; a <<= 1) {
    sum ^= a & ONE ? b : 0;
    b = b >> 1 ^ (b & 1 ? CASTAGNOLI : 0);
  }
  return sum;
}

// Shifts a partial CRC past `words` words, by multiplying it by x^(32 * words).
INLINE u32 past(u32 sum, u32 words, const u32* powers) {
#pragma unroll 1
  for (; words != 0 && sum != 0; words &= words - 1) {
    sum = product(powers[__ffs(words) - 1], sum);
  }
  return sum;
}

// XORs the final value of the CRC register into *result, which starts at zero. The CRC is its
// complement.
KERNEL crc32c(View x, u32* result) {
  // x^(32 * 2^k). The first is the polynomial itself, without its x^32.
  __shared__ u32 powers[32];
  // Lookup table: each value of each of a word's four bytes, times the power of x for one stride.
  __shared__ u32 strided[4][THREADS];
  if (threadIdx.x == 0) {
    powers[0] = CASTAGNOLI;
    for (int k = 1; k < 32; k++) {
      powers[k] = product(powers[k - 1], powers[k - 1]);
    }
  }
  __syncthreads();
  u32 stride = 4 * (u32)threadCount();
  u32 power = past(ONE, stride, powers);
  EACH(byte, 4) strided[byte][threadIdx.x] = product(threadIdx.x << 8 * byte, power);
  __syncthreads();

  Cursor in = cursorOn(x);
  u32 sums[4] = {};
  EACH_QUAD(index, x.length) {
    Quad quad = loadQuad(in, index);
    EACH(c, 4) {
      if (index + c < x.length) {
        // The register starts as all ones.
        u32 sum = index + c == 0 ? ~bitsOf(quad.at[c]) : bitsOf(quad.at[c]);
        EACH(byte, 4) sum ^= strided[byte][sums[c] >> 8 * byte & 0xff];
        sums[c] = sum;
      }
    }
  }

  u32 total = 0;
  EACH(c, 4) {
    i64 after = x.length - 1 - (4 * threadIndex() + c);
    total ^= after < 0 ? 0 : past(sums[c], (u32)(after % stride) + 1, powers);
  }
  for (int gap = 1; gap < LANES; gap *= 2) {
    total ^= __shfl_xor_sync(ALL_LANES, total, gap);
  }
  if (lane() == 0) {
    atomicXor(result, total);
  }
}
