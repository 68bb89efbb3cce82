package io.gradwire.cuda.internal;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.DeviceBuffer;
import java.lang.ref.Reference;
import java.util.function.Consumer;
import java.util.function.LongSupplier;
import jcuda.driver.CUstream;
import org.jspecify.annotations.Nullable;

/** The memory behind a device tensor: either the caller's memory with its stream, or an allocation that gradwire owns. */
final class CudaBuffer implements DeviceBuffer {
  private final Gpu gpu;
  private final LongSupplier start;
  private final DataType type;

  /** Null for memory that gradwire owns, which needs no synchronization because every pass waits for the device. */
  private final @Nullable CUstream stream;

  private CudaBuffer(Gpu gpu, LongSupplier start, DataType type, @Nullable CUstream stream) {
    this.gpu = gpu;
    this.start = start;
    this.type = type;
    this.stream = stream;
  }

  static CudaBuffer borrowed(
      Gpu gpu, long address, DataType type, CUstream stream, Runnable beforeUse) {
    LongSupplier start =
        () -> {
          beforeUse.run();
          return address;
        };
    return new CudaBuffer(gpu, start, type, stream);
  }

  /** The {@code address} supplier must throw once the contents are freed or may be inconsistent. */
  static CudaBuffer own(Gpu gpu, LongSupplier address) {
    return new CudaBuffer(gpu, address, DataType.FLOAT32, null);
  }

  @Override
  public int device() {
    return gpu.index;
  }

  /** Notifies the owner of an access, and returns an element's address. The caller must then wait for {@link #stream}. */
  long claim(long index) {
    return start.getAsLong() + index * type.bytes();
  }

  @Nullable CUstream stream() {
    return stream;
  }

  private long claim(long index, Conveyor conveyor) {
    long address = claim(index);
    if (stream != null) {
      conveyor.follow(stream);
    }
    return address;
  }

  @Override
  public void read(long index, float[] to, int at, int count) {
    transfer(
        conveyor ->
            conveyor.download(
                claim(index, conveyor),
                count,
                type.bytes(),
                (bytes, first, n) -> Tensor.wrap(bytes, type).read(0, to, at + (int) first, n)));
  }

  @Override
  public void write(long index, float[] from, int at, int count) {
    transfer(
        conveyor ->
            conveyor.upload(
                claim(index, conveyor),
                count,
                type.bytes(),
                (bytes, first, n) -> Tensor.wrap(bytes, type).write(0, from, at + (int) first, n)));
  }

  private void transfer(Consumer<Conveyor> copy) {
    try {
      gpu.transfer(copy);
    } finally {
      Reference.reachabilityFence(this);
    }
  }
}
