package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Accelerator;
import io.gradwire.compress.internal.kernel.Kernels;

/**
 * Wraps the CUDA accelerator and, while comparison is enabled, compares every pass with the scalar
 * backend.
 */
public final class ComparingAccelerator implements Accelerator {
  static volatile boolean comparing;

  private final Accelerator real = new CudaAccelerator();

  @Override
  public void probe() {
    real.probe();
  }

  @Override
  public int deviceCount() {
    return real.deviceCount();
  }

  @Override
  public String describeDriver() {
    return real.describeDriver();
  }

  @Override
  public String describe(int device) {
    return real.describe(device);
  }

  @Override
  public Tensor wrap(
      int device, long address, long length, DataType type, long stream, Runnable beforeUse) {
    return real.wrap(device, address, length, type, stream, beforeUse);
  }

  @Override
  public Kernels open(int device, Kernels host) {
    Kernels kernels = real.open(device, host);
    return comparing ? ScalarComparison.of(kernels) : kernels;
  }
}
