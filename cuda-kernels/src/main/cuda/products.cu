// PowerSGD's products of a matrix with thin factors; see MatrixView.java. They add in the same
// order as CpuMatrixKernels.java. The first two kernels are the fallback for cuBLAS. Missing
// elements of a short last row count as zeros, which change no sum that starts at +0.
#include "tensor.cuh"

constexpr int DOT_TILE = 2048;
constexpr int VECTORS = 4;
constexpr int LOADS = 8;

// left = M right. Each warp takes a row, and each lane one of the dot product's 32 partial sums.
KERNEL multiply(View m, int rows, int columns, int rank, const float* right, float* left) {
  Cursor in = cursorOn(m);
  for (i64 row = warpIndex(); row < rows; row += warpCount()) {
    i64 start = row * columns;
    int width = (int)least<i64>(columns, m.length - start);
    const float* elements = plain<const float>(in, start, width);
    for (int first = 0; first < rank; first += VECTORS) {
      float totals[VECTORS] = {};
      for (int tile = 0; tile < width; tile += DOT_TILE) {
        int end = least(width, tile + DOT_TILE);
        float sums[VECTORS] = {};
#pragma unroll 1
        for (int at = tile + lane(); at < end; at += LOADS * LANES) {
          float values[LOADS];
          EACH(i, LOADS) {
            int column = at + i * LANES;
            values[i] = column >= end ? 0
                        : elements    ? elements[column]
                                      : loadAnywhere(m, start + column);
          }
          EACH(j, VECTORS) EACH(i, LOADS) {
            int column = at + i * LANES;
            if (first + j < rank && column < end) {
              sums[j] = add(sums[j], times(values[i], right[(first + j) * columns + column]));
            }
          }
        }
        EACH(j, VECTORS) {
          for (int gap = 1; gap < LANES; gap *= 2) {
            sums[j] = add(sums[j], __shfl_xor_sync(ALL_LANES, sums[j], gap));
          }
          totals[j] = add(totals[j], sums[j]);
        }
      }
      EACH(j, VECTORS) {
        if (lane() == 0 && first + j < rank) {
          left[(first + j) * (i64)rows + row] = totals[j];
        }
      }
    }
  }
}

// right = M' left. A column must be summed over all rows in order, so each block takes 32 columns:
// all of its warps load a band of rows, and then each warp sums the band for one vector.
KERNEL multiplyTransposed(View m, int rows, int columns, int rank, const float* left, float* right) {
  __shared__ float band[THREADS][LANES];
  Cursor in = cursorOn(m);
  const float* elements = plain<const float>(in, 0, m.length);
  int warp = threadIdx.x / LANES;
  for (i64 strip = (i64)blockIdx.x * LANES; strip < columns; strip += (i64)gridDim.x * LANES) {
    i64 column = strip + lane();
    for (int first = 0; first < rank; first += WARPS) {
      int vector = first + warp;
      float sum = 0;
      for (int top = 0; top < rows; top += THREADS) {
        int height = least(THREADS, rows - top);
#pragma unroll 1
        for (int row = warp * LOADS; row < height; row += WARPS * LOADS) {
          float values[LOADS];
          EACH(i, LOADS) {
            i64 index = (i64)(top + row + i) * columns + column;
            values[i] = column >= columns || index >= m.length ? 0
                        : elements                             ? elements[index]
                                                               : loadAnywhere(m, index);
          }
          EACH(i, LOADS) band[row + i][lane()] = values[i];
        }
        __syncthreads();
        if (vector < rank) {
          const float* factors = left + (i64)vector * rows + top;
#pragma unroll 8
          for (int row = 0; row < height; row++) {
            sum = add(sum, times(factors[row], band[row][lane()]));
          }
        }
        __syncthreads();
      }
      if (vector < rank && column < columns) {
        right[(i64)vector * columns + column] = sum;
      }
    }
  }
}

// M = left right', or M -= left right'. Every rank must get the same bits, so this never uses
// cuBLAS.
KERNEL outerProduct(const float* left, const float* right, int rows, int columns, int rank,
                    int subtracts, View m) {
  Cursor cursor = cursorOn(m);
  EACH_QUAD(index, m.length) {
    // Adding to -0 changes no value, not even a zero's sign.
    Quad quad = subtracts ? loadQuad(cursor, index) : Quad{{-0.0f, -0.0f, -0.0f, -0.0f}};
    int row = (int)(index / columns);
    int column = (int)(index - (i64)row * columns);
    EACH(c, 4) {
#pragma unroll 4
      for (int j = 0; j < (row < rows ? rank : 0); j++) {
        float product = times(left[j * rows + row], right[j * columns + column]);
        quad.at[c] = subtracts ? __fsub_rn(quad.at[c], product) : add(quad.at[c], product);
      }
      if (++column == columns) {
        column = 0;
        row++;
      }
    }
    storeQuad(cursor, index, quad);
  }
}
