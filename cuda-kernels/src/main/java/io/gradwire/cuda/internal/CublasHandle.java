package io.gradwire.cuda.internal;

import io.gradwire.compress.internal.kernel.MatrixView;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Locale;
import java.util.Optional;
import java.util.function.IntSupplier;
import jcuda.CudaException;
import jcuda.Pointer;
import jcuda.driver.CUstream;
import jcuda.jcublas.JCublas2;
import jcuda.jcublas.cublasHandle;
import jcuda.jcublas.cublasOperation;
import jcuda.jcublas.cublasStatus;
import jcuda.runtime.cudaStream_t;
import org.jspecify.annotations.Nullable;
import org.slf4j.LoggerFactory;

/**
 * Runs PowerSGD's matrix products with cuBLAS 12 on one stream, if it is installed. cuBLAS is
 * column-major, so it sees the row-major matrix M as its transpose A. A short last row is
 * multiplied in a separate call.
 */
final class CublasHandle implements AutoCloseable {
  private final CUstream stream;
  private final Pointer zero = constant(0);
  private final Pointer one = constant(1);
  private @Nullable cublasHandle handle;
  private boolean initialized;

  /** Loads cuBLAS lazily, because the library is large. */
  private static final class Library {
    static final Optional<String> FAILURE = NativeLoader.load("jcuda.jcublas.JCublas2");
  }

  CublasHandle(CUstream stream) {
    this.stream = stream;
  }

  private static Pointer constant(float value) {
    return Pointer.to(
        ByteBuffer.allocateDirect(Float.BYTES).order(ByteOrder.LITTLE_ENDIAN).putFloat(0, value));
  }

  static Optional<String> loadFailure() {
    return Library.FAILURE;
  }

  /**
   * Returns whether cuBLAS works. The first call creates the handle, and needs the CUDA context to
   * be current.
   */
  boolean isUsable() {
    if (!initialized && loadFailure().isEmpty()) {
      cublasHandle created = new cublasHandle();
      try {
        check("cublasCreate", () -> JCublas2.cublasCreate(created));
        handle = created;
      } catch (IllegalStateException e) {
        LoggerFactory.getLogger(CublasHandle.class)
            .warn("Multiplying without cuBLAS, because {}", e.getMessage());
      }
      if (handle != null) {
        check("cublasSetStream", () -> JCublas2.cublasSetStream(created, new cudaStream_t(stream)));
      }
    }
    initialized = true;
    return handle != null;
  }

  /** {@code result = Aᵀ·factor}, or {@code result += A·factor} if M is to be transposed. */
  void multiply(
      MatrixView m, boolean transposed, long elements, int rank, long factor, long result) {
    int fullRows = (int) (m.elements().length() / m.columns());
    for (boolean isShortRow : new boolean[] {false, true}) {
      long firstRow = isShortRow ? fullRows : 0;
      int rows = isShortRow ? 1 : fullRows;
      int width = isShortRow ? (int) (m.elements().length() % m.columns()) : m.columns();
      if (rows == 0 || width == 0) {
        continue;
      }
      check(
          "cublasSgemm",
          () ->
              JCublas2.cublasSgemm(
                  handle,
                  transposed ? cublasOperation.CUBLAS_OP_N : cublasOperation.CUBLAS_OP_T,
                  cublasOperation.CUBLAS_OP_N,
                  transposed ? width : rows,
                  rank,
                  transposed ? rows : width,
                  one,
                  floatAt(elements, firstRow * m.columns()),
                  m.columns(),
                  floatAt(factor, transposed ? firstRow : 0),
                  transposed ? m.rows() : m.columns(),
                  transposed ? one : zero,
                  floatAt(result, transposed ? 0 : firstRow),
                  transposed ? m.columns() : m.rows()));
    }
  }

  private static Pointer floatAt(long address, long index) {
    return CudaDriver.pointerTo(address + index * Float.BYTES);
  }

  private static void check(String name, IntSupplier call) {
    String status;
    try {
      int code = call.getAsInt();
      if (code == cublasStatus.CUBLAS_STATUS_SUCCESS) {
        return;
      }
      status = cublasStatus.stringFor(code);
    } catch (CudaException e) {
      status = e.getMessage();
    }
    throw new IllegalStateException(
        String.format(
            Locale.ROOT,
            "%s failed with %s; check that the GPU has memory free, and run gradwire doctor",
            name,
            status));
  }

  @Override
  public void close() {
    if (handle != null) {
      check("cublasDestroy", () -> JCublas2.cublasDestroy(handle));
    }
  }
}
