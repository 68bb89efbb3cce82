package io.gradwire.cuda.internal;

import io.gradwire.compress.internal.kernel.MatrixView;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.function.IntSupplier;
import java.util.stream.Stream;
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

  /** Consecutive rows of M that have the same length. */
  private record RowRange(int first, int rows, int length, long address) {
    static List<RowRange> of(MatrixView m, long address) {
      int fullRows = (int) (m.elements().length() / m.columns());
      int lastRowLength = (int) (m.elements().length() % m.columns());
      return Stream.of(
              new RowRange(0, fullRows, m.columns(), address),
              new RowRange(
                  fullRows,
                  1,
                  lastRowLength,
                  address + (long) fullRows * m.columns() * Float.BYTES))
          .filter(rowRange -> rowRange.rows > 0 && rowRange.length > 0)
          .toList();
    }

    /** Returns a pointer to the matching rows of a left factor. */
    Pointer rowsOf(long left) {
      return CudaDriver.pointerTo(left + (long) first * Float.BYTES);
    }
  }

  /** {@code left = Aᵀ·right}. */
  void multiply(MatrixView m, long elements, int rank, long right, long left) {
    for (RowRange rowRange : RowRange.of(m, elements)) {
      check(
          "cublasSgemm",
          () ->
              JCublas2.cublasSgemm(
                  handle,
                  cublasOperation.CUBLAS_OP_T,
                  cublasOperation.CUBLAS_OP_N,
                  rowRange.rows,
                  rank,
                  rowRange.length,
                  one,
                  CudaDriver.pointerTo(rowRange.address),
                  m.columns(),
                  CudaDriver.pointerTo(right),
                  m.columns(),
                  zero,
                  rowRange.rowsOf(left),
                  m.rows()));
    }
  }

  /** {@code right += A·left}. */
  void addTransposedProduct(MatrixView m, long elements, int rank, long left, long right) {
    for (RowRange rowRange : RowRange.of(m, elements)) {
      check(
          "cublasSgemm",
          () ->
              JCublas2.cublasSgemm(
                  handle,
                  cublasOperation.CUBLAS_OP_N,
                  cublasOperation.CUBLAS_OP_N,
                  rowRange.length,
                  rank,
                  rowRange.rows,
                  one,
                  CudaDriver.pointerTo(rowRange.address),
                  m.columns(),
                  rowRange.rowsOf(left),
                  m.rows(),
                  one,
                  CudaDriver.pointerTo(right),
                  m.columns()));
    }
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
