package io.gradwire.cuda.internal;

import io.gradwire.compress.internal.kernel.Matrix;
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

/** Runs PowerSGD's matrix products with cuBLAS 12 on one stream, if it is installed. cuBLAS is column-major, so it sees the row-major matrix M as its transpose A. A short last row is multiplied in a separate call. */
final class Blas implements AutoCloseable {
  private final CUstream stream;
  private final Pointer zero = constant(0);
  private final Pointer one = constant(1);
  private @Nullable cublasHandle handle;
  private boolean tried;

  /** Loads cuBLAS lazily, because the library is large. */
  private static final class Library {
    static final Optional<String> FAILURE = Natives.load("jcuda.jcublas.JCublas2");
  }

  Blas(CUstream stream) {
    this.stream = stream;
  }

  private static Pointer constant(float value) {
    return Pointer.to(
        ByteBuffer.allocateDirect(Float.BYTES).order(ByteOrder.LITTLE_ENDIAN).putFloat(0, value));
  }

  static Optional<String> whyAbsent() {
    return Library.FAILURE;
  }

  /** Returns whether cuBLAS works. The first call creates the handle, and needs the CUDA context to be current. */
  boolean isUsable() {
    if (!tried && whyAbsent().isEmpty()) {
      cublasHandle made = new cublasHandle();
      try {
        check("cublasCreate", () -> JCublas2.cublasCreate(made));
        handle = made;
      } catch (IllegalStateException e) {
        LoggerFactory.getLogger(Blas.class)
            .warn("Multiplying without cuBLAS, because {}", e.getMessage());
      }
      if (handle != null) {
        check("cublasSetStream", () -> JCublas2.cublasSetStream(made, new cudaStream_t(stream)));
      }
    }
    tried = true;
    return handle != null;
  }

  /** Consecutive rows of M that have the same length. */
  private record Band(int first, int rows, int length, long address) {
    static List<Band> of(Matrix m, long address) {
      int whole = (int) (m.elements().length() / m.columns());
      int rest = (int) (m.elements().length() % m.columns());
      return Stream.of(
              new Band(0, whole, m.columns(), address),
              new Band(whole, 1, rest, address + (long) whole * m.columns() * Float.BYTES))
          .filter(band -> band.rows > 0 && band.length > 0)
          .toList();
    }

    /** Returns a pointer to the matching rows of a left factor. */
    Pointer in(long left) {
      return Driver.at(left + (long) first * Float.BYTES);
    }
  }

  /** {@code left = Aᵀ·right}. */
  void multiply(Matrix m, long elements, int rank, long right, long left) {
    for (Band band : Band.of(m, elements)) {
      check(
          "cublasSgemm",
          () ->
              JCublas2.cublasSgemm(
                  handle,
                  cublasOperation.CUBLAS_OP_T,
                  cublasOperation.CUBLAS_OP_N,
                  band.rows,
                  rank,
                  band.length,
                  one,
                  Driver.at(band.address),
                  m.columns(),
                  Driver.at(right),
                  m.columns(),
                  zero,
                  band.in(left),
                  m.rows()));
    }
  }

  /** {@code right += A·left}. */
  void addTransposedProduct(Matrix m, long elements, int rank, long left, long right) {
    for (Band band : Band.of(m, elements)) {
      check(
          "cublasSgemm",
          () ->
              JCublas2.cublasSgemm(
                  handle,
                  cublasOperation.CUBLAS_OP_N,
                  cublasOperation.CUBLAS_OP_N,
                  band.length,
                  rank,
                  band.rows,
                  one,
                  Driver.at(band.address),
                  m.columns(),
                  band.in(left),
                  m.rows(),
                  one,
                  Driver.at(right),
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
    } catch (CudaException exceptionsAreOn) {
      status = exceptionsAreOn.getMessage();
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
