package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;

/**
 * The service interface for GPU support, which gradwire-cuda-kernels provides through {@link
 * java.util.ServiceLoader}.
 */
public interface Accelerator {
  /**
   * Looks for the driver and the devices, without initializing any device.
   *
   * @throws IllegalStateException with the reason, if there is no usable device
   */
  void probe();

  int deviceCount();

  /** A description of the driver and its libraries, for reports. */
  String describeDriver();

  String describe(int device);

  /**
   * See {@link Tensor#wrapDevice(int, long, long, DataType, long)}.
   *
   * @param beforeUse runs on the calling thread before each kernel, read or write, for a framework
   *     that must be notified
   */
  Tensor wrap(
      int device, long address, long length, DataType type, long stream, Runnable beforeUse);

  /**
   * Creates kernels that run and allocate on one device, and copy to it any input that is
   * elsewhere.
   *
   * @param host the kernels for host-side work; the caller closes them afterwards
   */
  Kernels open(int device, Kernels host);
}
