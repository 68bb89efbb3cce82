package io.gradwire.cuda.internal;

import java.util.Locale;
import java.util.function.IntSupplier;
import java.util.stream.IntStream;
import jcuda.CudaException;
import jcuda.driver.CUdeviceptr;
import jcuda.driver.CUresult;
import jcuda.driver.CUstream;

/**
 * Checks the return codes of CUDA driver calls, and gives access to the raw handles that JCuda
 * hides.
 */
final class CudaDriver {
  private static final int MAX_ERROR_CODE = CUresult.CUDA_ERROR_UNKNOWN;

  private CudaDriver() {}

  /**
   * Returns a call's result code, even if another library in this JVM has enabled JCuda's
   * exceptions.
   */
  static int resultCode(IntSupplier call) {
    try {
      return call.getAsInt();
    } catch (CudaException e) {
      return IntStream.range(1, MAX_ERROR_CODE)
          .filter(code -> CUresult.stringFor(code).equals(e.getMessage()))
          .findFirst()
          .orElse(MAX_ERROR_CODE);
    }
  }

  /** Makes a call, and throws an {@link IllegalStateException} unless it succeeds. */
  static void check(String name, IntSupplier call) {
    check(name, resultCode(call));
  }

  static void check(String name, int code) {
    if (code != CUresult.CUDA_SUCCESS) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT, "%s failed with %s; %s", name, CUresult.stringFor(code), remedy(code)));
    }
  }

  private static String remedy(int code) {
    return switch (code) {
      case CUresult.CUDA_ERROR_NO_DEVICE -> "check nvidia-smi and CUDA_VISIBLE_DEVICES";
      case CUresult.CUDA_ERROR_OUT_OF_MEMORY ->
          "leave gradwire more of the GPU's memory, and of the host's that can be pinned";
      case CUresult.CUDA_ERROR_ILLEGAL_ADDRESS ->
          "check that no wrapped memory was freed, and restart the process";
      default -> "run gradwire doctor";
    };
  }

  static CUdeviceptr pointerTo(long address) {
    return new CUdeviceptr().withByteOffset(address);
  }

  /** Wraps a raw stream handle by reflection, since JCuda has no public API for that. */
  static CUstream wrapStream(long handle) {
    try {
      var constructor = CUstream.class.getDeclaredConstructor(long.class);
      constructor.setAccessible(true);
      return constructor.newInstance(handle);
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException("this JCuda cannot wrap a stream; use version 12.6.0", e);
    }
  }

  /** A device pointer that exposes its numeric address. */
  static final class DevicePointer extends CUdeviceptr {
    long value() {
      return getNativePointer();
    }
  }
}
