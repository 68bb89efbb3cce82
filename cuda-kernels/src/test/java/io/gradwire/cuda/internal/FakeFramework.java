package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.AcceleratorLoader;
import java.util.ArrayList;
import java.util.List;
import java.util.function.IntSupplier;
import jcuda.driver.CUcontext;
import jcuda.driver.CUstream;
import jcuda.driver.CUstream_flags;
import jcuda.driver.JCudaDriver;

/** Simulates a framework that has its own memory and stream on a device. */
final class FakeFramework implements AutoCloseable {
  private final int device;
  private final CUcontext context = new CUcontext();
  private final OwnStream stream = new OwnStream();
  private final List<CudaDriver.DevicePointer> allocations = new ArrayList<>();

  private static final class OwnStream extends CUstream {
    long handle() {
      return getNativePointer();
    }
  }

  FakeFramework(int device) {
    this.device = device;
    AcceleratorLoader.require();
    CudaDriver.check(
        "retain", JCudaDriver.cuDevicePrimaryCtxRetain(context, DeviceInfo.of(device).handle()));
    call(() -> JCudaDriver.cuStreamCreate(stream, CUstream_flags.CU_STREAM_NON_BLOCKING));
  }

  private void call(IntSupplier call) {
    CudaDriver.check("push", JCudaDriver.cuCtxPushCurrent(context));
    int code = call.getAsInt();
    CudaDriver.check("pop", JCudaDriver.cuCtxPopCurrent(new CUcontext()));
    CudaDriver.check("the framework's call", code);
  }

  long stream() {
    return stream.handle();
  }

  /**
   * Allocates exactly this many bytes, so that the emulated driver catches out-of-bounds accesses.
   */
  long allocate(long bytes) {
    CudaDriver.DevicePointer devicePointer = new CudaDriver.DevicePointer();
    call(() -> JCudaDriver.cuMemAlloc(devicePointer, Math.max(1, bytes)));
    allocations.add(devicePointer);
    return devicePointer.value();
  }

  Tensor wrap(long address, long length, DataType type) {
    return Tensor.wrapDevice(device, address, length, type, stream());
  }

  /** A tensor that starts {@code skew} elements into its allocation. */
  Tensor tensor(float[] values, DataType type, int skew) {
    long address = allocate((long) (values.length + skew) * type.bytes());
    Tensor tensor = wrap(address + (long) skew * type.bytes(), values.length, type);
    tensor.write(0, values, 0, values.length);
    return tensor;
  }

  Tensor tensor(float[] values) {
    return tensor(values, DataType.FLOAT32, 0);
  }

  /** Queues a copy on the stream. The emulated driver runs it only when something waits for it. */
  void copyLater(long from, long to, long bytes) {
    call(
        () ->
            JCudaDriver.cuMemcpyDtoDAsync(
                CudaDriver.pointerTo(to), CudaDriver.pointerTo(from), bytes, stream));
  }

  @Override
  public void close() {
    allocations.forEach(devicePointer -> call(() -> JCudaDriver.cuMemFree(devicePointer)));
    call(() -> JCudaDriver.cuStreamDestroy(stream));
  }
}
