package io.gradwire.compress;

import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.stream.IntStream;

/**
 * A flat view of numbers that live in one or more arrays or buffers. It never copies them: the
 * caller owns the memory, and leaves it alone while a call of this library uses the tensor.
 *
 * <p>Get instances from the static methods; other implementations are refused. Threads may read and
 * write disjoint ranges at once.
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

  /** Views this tensor as {@code parts} ranges, of which the first may be one element longer. */
  default List<Tensor> split(int parts) {
    if (parts < 1) {
      throw new IllegalArgumentException(
          "cannot split into " + parts + " parts; ask for 1 or more");
    }
    long least = length() / parts;
    long longer = length() % parts;
    return IntStream.range(0, parts)
        .mapToObj(i -> slice(i * least + Math.min(i, longer), least + (i < longer ? 1 : 0)))
        .toList();
  }

  /** Copies {@code count} elements, from {@code index} on, into an array. */
  void read(long index, float[] to, int offset, int count);

  /** Overwrites {@code count} elements from {@code index} on. 16-bit types round to even. */
  void write(long index, float[] from, int offset, int count);
}
