package io.gradwire.compress;

import io.gradwire.compress.internal.kernel.AcceleratorLoader;
import io.gradwire.compress.internal.tensor.ElementRange;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A flat view of numbers that live in one or more arrays, buffers or ranges of GPU memory. It never
 * copies them: the caller owns the memory, and must not touch it while a gradwire call uses the
 * tensor.
 *
 * <p>Get instances from the static methods; gradwire rejects other implementations. Threads may
 * read and write disjoint ranges at once.
 */
public interface Tensor {
  /** Views a whole array. */
  static Tensor wrap(float[] array) {
    return wrap(array, 0, array.length);
  }

  /** Views a range of an array. */
  static Tensor wrap(float[] array, int offset, int length) {
    return SegmentedTensor.of(array, offset, length);
  }

  /**
   * Views a buffer from its position to its limit. Moving either afterwards has no effect.
   *
   * @throws IllegalArgumentException if the buffer is big-endian or ends inside an element
   */
  static Tensor wrap(ByteBuffer buffer, DataType type) {
    return SegmentedTensor.of(buffer, type);
  }

  /** Views GPU memory that is written on CUDA's legacy default stream, or no longer written. */
  static Tensor wrapDevice(int device, long address, long length, DataType type) {
    return wrapDevice(device, address, length, type, 0);
  }

  /**
   * Views GPU memory of the device's primary context, which is the one that frameworks use. Each
   * use of the tensor, on any thread, is ordered after the work already queued on the stream. Once
   * a call has returned, or its future has completed, every stream sees its result.
   *
   * @param device the CUDA device ordinal
   * @param length in elements
   * @param stream a {@code CUstream} or {@code cudaStream_t}, which must outlive the tensor's use
   * @throws IllegalStateException if gradwire-cuda-kernels or a driver is missing, saying which
   * @throws IllegalArgumentException if the range is not memory of that device
   */
  static Tensor wrapDevice(int device, long address, long length, DataType type, long stream) {
    return wrapDevice(device, address, length, type, stream, () -> {});
  }

  /**
   * Like {@link #wrapDevice(int, long, long, DataType, long)}, for a framework that must know when
   * its memory is used, such as one that also keeps a copy on the host.
   *
   * @param beforeUse runs on the calling thread before each kernel, read or write; it may throw to
   *     refuse the use
   */
  static Tensor wrapDevice(
      int device, long address, long length, DataType type, long stream, Runnable beforeUse) {
    return AcceleratorLoader.require().wrap(device, address, length, type, stream, beforeUse);
  }

  /**
   * Views several tensors end to end, such as all the gradients of a model.
   *
   * @throws IllegalArgumentException if their types differ
   */
  static Tensor concat(List<? extends Tensor> tensors) {
    return SegmentedTensor.concat(tensors);
  }

  /** The number of elements. */
  long length();

  DataType dataType();

  /** Views a range of this tensor. */
  Tensor slice(long offset, long length);

  /**
   * Returns the same view, which together with its slices keeps {@code owner} from being
   * garbage-collected. Use it for native memory that is freed with a Java object.
   */
  Tensor ownedBy(Object owner);

  /**
   * Splits this tensor into {@code parts} views of nearly equal length. If the length does not
   * divide evenly, the first views are one element longer.
   */
  default List<Tensor> split(int parts) {
    if (parts < 1) {
      throw new IllegalArgumentException(
          "cannot split into " + parts + " parts; ask for 1 or more");
    }

    return IntStream.range(0, parts)
        .mapToObj(i -> ElementRange.evenShare(length(), parts, i).in(this))
        .toList();
  }

  /** Copies {@code count} elements, from {@code index} on, into an array. */
  void read(long index, float[] to, int offset, int count);

  /** Overwrites {@code count} elements from {@code index} on. 16-bit types round to even. */
  void write(long index, float[] from, int offset, int count);
}
