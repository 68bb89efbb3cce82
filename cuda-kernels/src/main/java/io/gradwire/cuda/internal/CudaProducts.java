package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Matrix;

/** Computes PowerSGD's matrix products with cuBLAS if it is installed and the matrix is contiguous fp32, and otherwise with products.cu. */
final class CudaProducts {
  private static final int LANES = 32;

  /** Below this size the launch overhead dominates. The self-test at first use is smaller, so it does not load cuBLAS. */
  private static final int LEAST_FOR_BLAS = 1 << 15;

  private final Blas blas;

  CudaProducts(Workspace space) {
    blas = space.blas;
  }

  private boolean suitsBlas(View elements) {
    return elements.length() >= LEAST_FOR_BLAS
        && elements.runs() == 1
        && elements.type() == DataType.FLOAT32
        && blas.isUsable();
  }

  void multiply(Pass pass, Matrix m, float[] right, float[] left) {
    View elements = pass.reading(m.elements());
    int rank = right.length / m.columns();
    long given = pass.reading(Tensor.wrap(right)).address();
    long result = pass.writing(Tensor.wrap(left)).address();
    if (suitsBlas(elements)) {
      blas.multiply(m, elements.address(), rank, given, result);
    } else {
      pass.launch(
          "multiply",
          m.rows(),
          Program.THREADS / LANES,
          elements,
          m.rows(),
          m.columns(),
          rank,
          given,
          result);
    }
  }

  void multiplyTransposed(Pass pass, Matrix m, float[] left, float[] right) {
    View elements = pass.reading(m.elements());
    int rank = right.length / m.columns();
    long given = pass.reading(Tensor.wrap(left)).address();
    long result = pass.writing(Tensor.wrap(right)).address();
    if (suitsBlas(elements)) {
      pass.conveyor().clear(result, (long) right.length * Float.BYTES);
      blas.addTransposedProduct(m, elements.address(), rank, given, result);
    } else {
      pass.launch(
          "multiplyTransposed",
          m.columns(),
          LANES,
          elements,
          m.rows(),
          m.columns(),
          rank,
          given,
          result);
    }
  }

  void outerProduct(Pass pass, float[] left, float[] right, boolean subtract, Matrix m) {
    pass.launch(
        "outerProduct",
        m.elements().length(),
        CudaKernels.QUADS,
        pass.reading(Tensor.wrap(left)).address(),
        pass.reading(Tensor.wrap(right)).address(),
        m.rows(),
        m.columns(),
        right.length / m.columns(),
        subtract,
        subtract ? pass.updating(m.elements()) : pass.writing(m.elements()));
  }
}
