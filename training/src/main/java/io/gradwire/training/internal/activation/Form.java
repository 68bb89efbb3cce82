package io.gradwire.training.internal.activation;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.SplitMix;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.List;
import java.util.Locale;

/**
 * The size and data type of a batch of activations or gradients.
 * @param length the number of elements in one sample
 */
record Form(int count, long length, DataType type) {
  static final int MAX_SAMPLES = 1 << 24;
  static final int MAX_DIMENSIONS = 32;

  private static final List<DataType> TYPES =
      List.of(DataType.FLOAT32, DataType.FLOAT16, DataType.BFLOAT16);

  /** The number of elements of a shape, or -1 if no message could hold them. */
  static long lengthOf(long[] shape) {
    long length = 1;
    for (long size : shape) {
      if (size < 0 || size > Message.MAX_BYTES || length * size > Message.MAX_BYTES) {
        return -1;
      }
      length *= size;
    }
    return shape.length > MAX_DIMENSIONS ? -1 : length;
  }

  /** A hash of a shape, which identifies it in the cache. */
  static long keyOf(long[] shape) {
    long key = shape.length;
    for (long size : shape) {
      key = SplitMix.at(key, size);
    }
    return key;
  }

  static int codeOf(DataType type) {
    return TYPES.indexOf(type);
  }

  static DataType typeOf(int code) {
    if (code < 0 || code >= TYPES.size()) {
      throw new Message.Malformed("an unknown type");
    }
    return TYPES.get(code);
  }

  long sampleBytes() {
    return length * type.bytes();
  }

  Form as(DataType other) {
    return new Form(count, length, other);
  }

  Tensor samples(Tensor batch, int first, int n) {
    return batch.slice(first * length, n * length);
  }

  /** Rejects a caller's tensor whose length is not this batch's. */
  void requireFit(String heading, String noun, Tensor tensor) {
    if (SegmentedTensor.cast(tensor).length() != count * length) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthe tensor for the %s has %d elements, but the batch has %d samples of %d; pass"
                  + " one of %d",
              heading,
              noun,
              tensor.length(),
              count,
              length,
              count * length));
    }
  }
}
