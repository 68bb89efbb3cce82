package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;

/** GPUs and their kernels. A module offers one through {@link java.util.ServiceLoader}. */
public interface Accelerator {
  /**
   * Looks for the driver and the devices, and touches none of them.
   *
   * @throws IllegalStateException with the reason, if there is no device to use
   */
  void probe();

  int deviceCount();

  /** The driver and its libraries, in words. */
  String describeDriver();

  String describe(int device);

  /**
   * See {@link Tensor#wrapDevice(int, long, long, DataType, long)}.
   *
   * @param beforeUse runs before each pass, read or write, on its thread, for a framework that has
   *     to be told
   */
  Tensor wrap(
      int device, long address, long length, DataType type, long stream, Runnable beforeUse);

  /**
   * Makes kernels that run and allocate on one device, and copy there whatever lies elsewhere.
   *
   * @param host for the work on the host's side, which the caller closes afterwards
   */
  Kernels open(int device, Kernels host);
}
