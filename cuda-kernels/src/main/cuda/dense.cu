// Kernels over whole dense tensors: norms, sums and copies.
#include "tensor.cuh"

// Raises *result, which starts at zero, to the bits of the largest magnitude (see keyOf). This also
// detects values that are not finite.
KERNEL largestKey(View x, u32* result) {
  Cursor in = cursorOn(x);
  u32 key = 0;
  EACH_WARP_TILE(tile, x.length) {
    readTile(in, tile, [&](int, Quad quad) { EACH(c, 4) key = most(key, keyOf(quad.at[c])); });
  }
  key = groupMax(key);
  if (lane() == 0) {
    atomicMax(result, key);
  }
}

// Squares are added in the order that Kernels.java specifies: within a thread's group, then the
// groups of a tile, then the tiles of a block. The host adds the blocks.
constexpr int SQUARE_GROUP = 8;
constexpr int SQUARE_TILE = THREADS * SQUARE_GROUP;
constexpr int TILES_AT_ONCE = 16;
constexpr int TILES_IN_BLOCK = 256;

KERNEL squaresOfTiles(View x, i64 tiles, double* sums) {
  // The odd row length avoids shared-memory bank conflicts between the threads that add rows.
  __shared__ double groups[TILES_AT_ONCE][THREADS + 1];
  Cursor in = cursorOn(x);
  i64 stride = (i64)gridDim.x * TILES_AT_ONCE;
  for (i64 first = (i64)blockIdx.x * TILES_AT_ONCE; first < tiles; first += stride) {
    int count = (int)least<i64>(TILES_AT_ONCE, tiles - first);
#pragma unroll 1
    for (int tile = 0; tile < count; tile++) {
      i64 index = (first + tile) * SQUARE_TILE + threadIdx.x * SQUARE_GROUP;
      Quad quads[2] = {loadQuad(in, index), loadQuad(in, index + 4)};
      double sum = 0;
      EACH(c, SQUARE_GROUP) {
        double value = quads[c / 4].at[c % 4];
        sum = __dadd_rn(sum, __dmul_rn(value, value));
      }
      groups[tile][threadIdx.x] = sum;
    }
    __syncthreads();
    if ((int)threadIdx.x < count) {
      double sum = 0;
#pragma unroll 8
      for (int group = 0; group < THREADS; group++) {
        sum = __dadd_rn(sum, groups[threadIdx.x][group]);
      }
      sums[first + threadIdx.x] = sum;
    }
    __syncthreads();
  }
}

KERNEL squaresOfBlocks(const double* tileSums, i64 tiles, double* sums) {
  for (i64 block = threadIndex(); block * TILES_IN_BLOCK < tiles; block += threadCount()) {
    i64 end = least(tiles, (block + 1) * TILES_IN_BLOCK);
    double sum = 0;
#pragma unroll 16
    for (i64 tile = block * TILES_IN_BLOCK; tile < end; tile++) {
      sum = __dadd_rn(sum, tileSums[tile]);
    }
    sums[block] = sum;
  }
}

struct DenseTerm {
  View view;
  float coefficient;
  int padding;
};

INLINE Quad loadTerm(const DenseTerm& term, i64 index) {
  Cursor cursor = cursorOn(term.view);
  return loadQuad(cursor, index);
}

// A thread reads all of its addends before it writes, so `out` may be one of them.
KERNEL sumDense(const DenseTerm* terms, int count, float divisor, View out) {
  Cursor to = cursorOn(out);
  EACH_QUAD(index, out.length) {
    // Adding to -0 changes no value, not even a zero's sign.
    Quad sum = {{-0.0f, -0.0f, -0.0f, -0.0f}};
#pragma unroll 1
    for (int t = 0; t < count; t++) {
      Quad term = loadTerm(terms[t], index);
      float coefficient = terms[t].coefficient;
      EACH(c, 4) sum.at[c] = add(sum.at[c], times(coefficient, term.at[c]));
    }
    EACH(c, 4) sum.at[c] = finish(sum.at[c], divisor);
    storeQuad(to, index, sum);
  }
}

// Maps all values except NaN to integers of the same order, with -0 below +0.
INLINE int placeOf(float value) { return bitsOf(value) & SIGN_BIT ? ~keyOf(value) : keyOf(value); }

KERNEL extreme(const DenseTerm* terms, int count, int largest, View out) {
  Cursor to = cursorOn(out);
  EACH_QUAD(index, out.length) {
    Quad best = {};
#pragma unroll 1
    for (int t = 0; t < count; t++) {
      Quad term = loadTerm(terms[t], index);
      EACH(c, 4) {
        bool better = (placeOf(term.at[c]) > placeOf(best.at[c])) == (largest != 0);
        if (t == 0 || isNan(term.at[c]) || (better && !isNan(best.at[c]))) {
          best.at[c] = term.at[c];
        }
      }
    }
    EACH(c, 4) best.at[c] = finish(best.at[c], 1);
    storeQuad(to, index, best);
  }
}

// Copies between any two types.
KERNEL convert(View from, View to) {
  Cursor in = cursorOn(from);
  Cursor out = cursorOn(to);
  EACH_QUAD(index, to.length) storeQuad(out, index, loadQuad(in, index));
}

// Clamps to the limit. It writes only the tiles that exceed it, which are rare.
KERNEL saturateAll(View x, float limit) {
  Cursor in = cursorOn(x);
  EACH_WARP_TILE(tile, x.length) {
    bool fits = true;
    readTile(in, tile, [&](int, Quad quad) { EACH(c, 4) fits &= fabsf(quad.at[c]) <= limit; });
#pragma unroll 1
    for (int i = 0; !fits && i < 4 * ROUNDS; i++) {
      i64 index = tile + 4 * quadIn(i / 4) + i % 4;
      storeAnywhere(x, index, clamp(loadAnywhere(x, index), limit));
    }
  }
}

// Gathers one member's stripes of `range` into `share`, or scatters them back; see
// StridedPartition.java.
KERNEL moveStripes(View range, int width, int ways, int way, int gathers, View share) {
  Cursor inRange = cursorOn(range);
  Cursor inShare = cursorOn(share);
  EACH_QUAD(first, share.length) {
    i64 stripe = first / width;
    int inside = (int)(first - stripe * width);
    i64 start = (stripe * ways + way) * width;
    Quad quad = gathers ? Quad{} : loadQuad(inShare, first);
    EACH(c, 4) {
      if (first + c < share.length) {
        if (gathers) {
          quad.at[c] = load(inRange, start + inside);
        } else {
          store(inRange, start + inside, quad.at[c]);
        }
      }
      if (++inside == width) {
        inside = 0;
        start += (i64)width * ways;
      }
    }
    if (gathers) {
      storeQuad(inShare, first, quad);
    }
  }
}
