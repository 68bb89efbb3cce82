// Kernels that take sparse vectors from the host: masking and scatter-add.
#include "tensor.cuh"

// Subtracts the sent values from the residual, and zeroes the velocity at their indexes. Raises
// *left, which starts at zero, to the largest key that remains at those indexes.
KERNEL subtractAndMask(const i64* indexes, const float* values, int count, View residual,
                       View velocity, u32* left) {
  Cursor v = cursorOn(residual);
  Cursor u = cursorOn(velocity);
  u32 key = 0;
  for (i64 entry = threadIndex(); entry < count; entry += threadCount()) {
    i64 index = indexes[entry];
    float rest = __fsub_rn(load(v, index), values[entry]);
    store(v, index, rest);
    key = most(key, keyOf(rest));
    if (velocity.runs > 0) {
      store(u, index, 0);
    }
  }
  key = groupMax(key);
  if (lane() == 0) {
    atomicMax(left, key);
  }
}

constexpr int SPARSE_TILE = 8192;

// A sparse vector, split into tiles so that an index needs only 16 bits to transfer. The entries of
// tile t are those from starts[t] up to starts[t + 1].
struct SparseTerm {
  u64 starts;   // u32
  u64 offsets;  // u16, from the tile's start
  u64 values;   // float
  float coefficient;
  int padding;
};

// Each block sums a tile in shared memory, one addend at a time, and writes it once. Indexes are
// unique within an addend, so the sums need no atomics and have a fixed order.
KERNEL sumSparse(const SparseTerm* terms, int count, float divisor, View out) {
  __shared__ float4 sums[SPARSE_TILE / 4];
  Cursor to = cursorOn(out);
  for (i64 tile = blockIdx.x; tile * SPARSE_TILE < out.length; tile += gridDim.x) {
    int quads = (int)(least<i64>(SPARSE_TILE, out.length - tile * SPARSE_TILE) + 3) / 4;
    for (int quad = threadIdx.x; quad < quads; quad += THREADS) {
      sums[quad] = make_float4(0, 0, 0, 0);
    }
    __syncthreads();
#pragma unroll 1
    for (int t = 0; t < count; t++) {
      SparseTerm term = terms[t];
      const u32* starts = pointer<const u32>(term.starts) + tile;
#pragma unroll 1
      for (u32 entry = starts[0] + threadIdx.x, end = starts[1]; entry < end; entry += THREADS) {
        float& sum = ((float*)sums)[pointer<const u16>(term.offsets)[entry]];
        sum = add(sum, times(term.coefficient, pointer<const float>(term.values)[entry]));
      }
      __syncthreads();
    }
#pragma unroll 1
    for (int quad = threadIdx.x; quad < quads; quad += THREADS) {
      Quad sum = quadOf(sums[quad]);
      EACH(c, 4) sum.at[c] = finish(sum.at[c], divisor);
      storeQuad(to, tile * SPARSE_TILE + 4 * quad, sum);
    }
  }
}
