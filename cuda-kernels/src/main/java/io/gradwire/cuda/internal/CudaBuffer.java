package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.DeviceBuffer;
import java.lang.ref.Reference;
import java.util.function.Consumer;
import java.util.function.LongSupplier;
import jcuda.driver.CUstream;
import org.jspecify.annotations.Nullable;

/**
 * The memory behind a device tensor: either the caller's memory with its stream, or an allocation
 * that gradwire owns.
 */
final class CudaBuffer implements DeviceBuffer {
  private final CudaDevice cudaDevice;
  private final LongSupplier baseAddress;
  private final DataType type;

  /**
   * Null for memory that gradwire owns, which needs no synchronization because every pass waits for
   * the device.
   */
  private final @Nullable CUstream stream;

  private CudaBuffer(
      CudaDevice cudaDevice, LongSupplier baseAddress, DataType type, @Nullable CUstream stream) {
    this.cudaDevice = cudaDevice;
    this.baseAddress = baseAddress;
    this.type = type;
    this.stream = stream;
  }

  static CudaBuffer borrowed(
      CudaDevice cudaDevice, long address, DataType type, CUstream stream, Runnable beforeUse) {
    LongSupplier baseAddress =
        () -> {
          beforeUse.run();
          return address;
        };
    return new CudaBuffer(cudaDevice, baseAddress, type, stream);
  }

  /** The {@code address} supplier must throw once the contents are freed or may be inconsistent. */
  static CudaBuffer owned(CudaDevice cudaDevice, LongSupplier address) {
    return new CudaBuffer(cudaDevice, address, DataType.FLOAT32, null);
  }

  @Override
  public int device() {
    return cudaDevice.index;
  }

  /**
   * Notifies the owner of an access, and returns an element's address. The caller must then wait
   * for {@link #stream}.
   */
  long beginAccess(long index) {
    return baseAddress.getAsLong() + index * type.bytes();
  }

  @Nullable CUstream stream() {
    return stream;
  }

  private long beginAccess(long index, PinnedStagingBuffers staging) {
    long address = beginAccess(index);
    if (stream != null) {
      staging.waitForStream(stream);
    }
    return address;
  }

  @Override
  public void read(long index, float[] to, int offset, int count) {
    transfer(
        staging ->
            staging.download(
                beginAccess(index, staging),
                count,
                type.bytes(),
                (bytes, first, n) ->
                    Tensor.wrap(bytes, type).read(0, to, offset + (int) first, n)));
  }

  @Override
  public void write(long index, float[] from, int offset, int count) {
    transfer(
        staging ->
            staging.upload(
                beginAccess(index, staging),
                count,
                type.bytes(),
                (bytes, first, n) ->
                    Tensor.wrap(bytes, type).write(0, from, offset + (int) first, n)));
  }

  private void transfer(Consumer<PinnedStagingBuffers> copy) {
    try {
      cudaDevice.transfer(copy);
    } finally {
      Reference.reachabilityFence(this);
    }
  }
}
