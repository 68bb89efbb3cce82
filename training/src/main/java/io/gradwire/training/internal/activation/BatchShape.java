package io.gradwire.training.internal.activation;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.kernel.SplitMixRandom;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.Locale;

/**
 * The size and data type of a batch of activations or gradients.
 *
 * @param sampleLength the number of elements in one sample
 */
record BatchShape(int sampleCount, long sampleLength, DataType type) {
  static final int MAX_SAMPLES = 1 << 24;
  static final int MAX_DIMENSIONS = 32;

  /** The number of elements of a shape, or -1 if no message could hold them. */
  static long lengthOf(long[] shape) {
    long sampleLength = 1;
    for (long size : shape) {
      if (size < 0
          || size > ActivationMessage.MAX_BYTES
          || sampleLength * size > ActivationMessage.MAX_BYTES) {
        return -1;
      }
      sampleLength *= size;
    }
    return shape.length > MAX_DIMENSIONS ? -1 : sampleLength;
  }

  /** A hash of a shape, which identifies it in the cache. */
  static long keyOf(long[] shape) {
    long key = shape.length;
    for (long size : shape) {
      key = SplitMixRandom.at(key, size);
    }
    return key;
  }

  static int codeOf(DataType type) {
    return FrameHeader.TYPES.indexOf(type);
  }

  static DataType typeOf(int code) {
    if (code < 0 || code >= FrameHeader.TYPES.size()) {
      throw new ActivationMessage.MalformedMessageException("an unknown type");
    }
    return FrameHeader.TYPES.get(code);
  }

  long sampleBytes() {
    return sampleLength * type.bytes();
  }

  BatchShape withType(DataType other) {
    return new BatchShape(sampleCount, sampleLength, other);
  }

  Tensor samples(Tensor batch, int first, int n) {
    return batch.slice(first * sampleLength, n * sampleLength);
  }

  /** Rejects a caller's tensor whose length is not this batch's. */
  void requireLength(String errorPrefix, String description, Tensor tensor) {
    if (SegmentedTensor.cast(tensor).length() != sampleCount * sampleLength) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthe tensor for the %s has %d elements, but the batch has %d samples of %d; pass"
                  + " one of %d",
              errorPrefix,
              description,
              tensor.length(),
              sampleCount,
              sampleLength,
              sampleCount * sampleLength));
    }
  }
}
