package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MatrixView;
import java.util.function.Consumer;

/**
 * Computes PowerSGD's matrix products with cuBLAS if it is installed and the matrix is contiguous
 * fp32, and otherwise with products.cu.
 */
interface CudaMatrixKernels extends Kernels {
  /**
   * Below this size the launch overhead dominates. The self-test at first use is smaller, so it
   * does not load cuBLAS.
   */
  int MIN_ELEMENTS_FOR_CUBLAS = 1 << 15;

  CudaWorkspace workspace();

  @Override
  default void multiply(MatrixView m, float[] right, float[] left) {
    workspace()
        .runIfNotEmpty(m.elements(), invocation -> product(invocation, m, false, right, left));
  }

  @Override
  default void multiplyTransposed(MatrixView m, float[] left, float[] right) {
    workspace()
        .runIfNotEmpty(m.elements(), invocation -> product(invocation, m, true, left, right));
  }

  private void product(
      CudaKernelPass invocation, MatrixView m, boolean transposed, float[] in, float[] out) {
    DeviceTensorDescriptor elements = invocation.input(m.elements());
    int rank = (transposed ? out : in).length / m.columns();
    long factor = invocation.input(Tensor.wrap(in)).address();
    long result = invocation.output(Tensor.wrap(out)).address();
    if (canUseCublas(elements)) {
      if (transposed) {
        invocation.staging.clear(result, (long) out.length * Float.BYTES);
      }
      workspace().cublas.multiply(m, transposed, elements.address(), rank, factor, result);
    } else {
      invocation.launch(
          transposed ? "multiplyTransposed" : "multiply",
          transposed ? m.columns() : m.rows(),
          transposed ? PtxModules.LANES : PtxModules.WARPS_PER_BLOCK,
          elements,
          m.rows(),
          m.columns(),
          rank,
          factor,
          result);
    }
  }

  private boolean canUseCublas(DeviceTensorDescriptor elements) {
    return elements.length() >= MIN_ELEMENTS_FOR_CUBLAS
        && elements.segments() == 1
        && elements.type() == DataType.FLOAT32
        && workspace().cublas.isUsable();
  }

  @Override
  default void outerProduct(float[] left, float[] right, boolean subtract, MatrixView m) {
    Tensor elements = m.elements();
    Consumer<CudaKernelPass> pass =
        invocation ->
            invocation.launch(
                "outerProduct",
                elements.length(),
                CudaKernels.QUAD_ELEMENTS_PER_BLOCK,
                invocation.input(Tensor.wrap(left)).address(),
                invocation.input(Tensor.wrap(right)).address(),
                m.rows(),
                m.columns(),
                right.length / m.columns(),
                subtract,
                subtract ? invocation.inputOutput(elements) : invocation.output(elements));
    workspace().runIfNotEmpty(elements, pass);
  }
}
