// Eight elements, which one thread quantizes together: their packed fields always fill whole bytes.
#pragma once

#include "tensor.cuh"

struct Octet {
  float at[8];
};

// Rounds half to even like the scalar backend. Valid for magnitudes below 2^22.
INLINE int nearest(float value) { return (int)(bitsOf(add(value, 0x1.8p23f)) - 0x4b400000u); }

INLINE Octet loadOctet(Cursor& in, i64 index) {
  Quad quads[2] = {loadQuad(in, index), loadQuad(in, index + 4)};
  Octet octet;
  EACH(c, 8) octet.at[c] = quads[c / 4].at[c % 4];
  return octet;
}

INLINE void storeOctet(Cursor& out, i64 index, Octet octet) {
  EACH(half, 2) {
    Quad quad;
    EACH(c, 4) quad.at[c] = octet.at[4 * half + c];
    storeQuad(out, index + 4 * half, quad);
  }
}
