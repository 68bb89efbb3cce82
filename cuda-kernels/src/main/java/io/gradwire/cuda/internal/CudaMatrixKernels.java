package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.MatrixView;

/**
 * Computes PowerSGD's matrix products with cuBLAS if it is installed and the matrix is contiguous
 * fp32, and otherwise with products.cu.
 */
final class CudaMatrixKernels {
  private static final int LANES = 32;

  /**
   * Below this size the launch overhead dominates. The self-test at first use is smaller, so it
   * does not load cuBLAS.
   */
  private static final int MIN_ELEMENTS_FOR_CUBLAS = 1 << 15;

  private final CublasHandle cublas;

  CudaMatrixKernels(CudaWorkspace workspace) {
    cublas = workspace.cublas;
  }

  private boolean canUseCublas(DeviceTensorDescriptor elements) {
    return elements.length() >= MIN_ELEMENTS_FOR_CUBLAS
        && elements.segments() == 1
        && elements.type() == DataType.FLOAT32
        && cublas.isUsable();
  }

  void multiply(KernelInvocation invocation, MatrixView m, float[] right, float[] left) {
    DeviceTensorDescriptor elements = invocation.input(m.elements());
    int rank = right.length / m.columns();
    long factor = invocation.input(Tensor.wrap(right)).address();
    long result = invocation.output(Tensor.wrap(left)).address();
    if (canUseCublas(elements)) {
      cublas.multiply(m, elements.address(), rank, factor, result);
    } else {
      invocation.launch(
          "multiply",
          m.rows(),
          PtxModules.THREADS_PER_BLOCK / LANES,
          elements,
          m.rows(),
          m.columns(),
          rank,
          factor,
          result);
    }
  }

  void multiplyTransposed(KernelInvocation invocation, MatrixView m, float[] left, float[] right) {
    DeviceTensorDescriptor elements = invocation.input(m.elements());
    int rank = right.length / m.columns();
    long factor = invocation.input(Tensor.wrap(left)).address();
    long result = invocation.output(Tensor.wrap(right)).address();
    if (canUseCublas(elements)) {
      invocation.staging().clear(result, (long) right.length * Float.BYTES);
      cublas.addTransposedProduct(m, elements.address(), rank, factor, result);
    } else {
      invocation.launch(
          "multiplyTransposed",
          m.columns(),
          LANES,
          elements,
          m.rows(),
          m.columns(),
          rank,
          factor,
          result);
    }
  }

  void outerProduct(
      KernelInvocation invocation, float[] left, float[] right, boolean subtract, MatrixView m) {
    invocation.launch(
        "outerProduct",
        m.elements().length(),
        CudaKernels.QUAD_ELEMENTS_PER_BLOCK,
        invocation.input(Tensor.wrap(left)).address(),
        invocation.input(Tensor.wrap(right)).address(),
        m.rows(),
        m.columns(),
        right.length / m.columns(),
        subtract,
        subtract ? invocation.inputOutput(m.elements()) : invocation.output(m.elements()));
  }
}
