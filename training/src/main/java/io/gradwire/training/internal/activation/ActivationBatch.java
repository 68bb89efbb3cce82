package io.gradwire.training.internal.activation;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.CodecFrameHeader;
import io.gradwire.compress.internal.kernel.SplitMixRandom;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.training.ActivationChannel;
import java.util.Locale;

/**
 * Describes a batch of activations or gradients.
 *
 * @param sampleLength the number of elements in one sample, or -1 if no message could hold them
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared or changed.
record ActivationBatch(long[] ids, long[] sampleShape, long sampleLength, DataType dataType)
    implements ActivationChannel.Batch {
  static final int MAX_SAMPLES = 1 << 24;
  static final int MAX_DIMENSIONS = 32;

  ActivationBatch(long[] ids, long[] sampleShape, DataType dataType) {
    this(ids, sampleShape, lengthOf(sampleShape), dataType);
  }

  static ActivationBatch readHeader(ActivationMessage in) {
    DataType type = typeOf(in.getInt());
    long[] shape = in.getLongs(MAX_DIMENSIONS);
    return new ActivationBatch(in.getLongs(MAX_SAMPLES), shape, type);
  }

  void writeHeader(ActivationMessage out) {
    out.putInt(codeOf(dataType)).putLongs(sampleShape).putLongs(ids);
  }

  long headerBytes() {
    return 3L * Integer.BYTES + (long) Long.BYTES * (sampleShape.length + ids.length);
  }

  @Override
  public long[] samples() {
    return ids.clone();
  }

  @Override
  public long[] shape() {
    return sampleShape.clone();
  }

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

  /** A hash of the shape, which identifies it in the cache. */
  long shapeKey() {
    long key = sampleShape.length;
    for (long size : sampleShape) {
      key = SplitMixRandom.at(key, size);
    }
    return key;
  }

  static int codeOf(DataType type) {
    return CodecFrameHeader.TYPES.indexOf(type);
  }

  static DataType typeOf(int code) {
    if (code < 0 || code >= CodecFrameHeader.TYPES.size()) {
      throw new MalformedMessageException("an unknown type");
    }
    return CodecFrameHeader.TYPES.get(code);
  }

  int sampleCount() {
    return ids.length;
  }

  long sampleBytes() {
    return sampleLength * dataType.bytes();
  }

  ActivationBatch withType(DataType other) {
    return new ActivationBatch(ids, sampleShape, sampleLength, other);
  }

  Tensor slice(Tensor values, int first, int n) {
    return values.slice(first * sampleLength, n * sampleLength);
  }

  /** Rejects a caller's tensor whose length is not this batch's. */
  void requireLength(String errorPrefix, String description, Tensor tensor) {
    if (SegmentedTensor.cast(tensor).length() != ids.length * sampleLength) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%sthe tensor for the %s has %d elements, but the batch has %d samples of %d; pass"
                  + " one of %d",
              errorPrefix,
              description,
              tensor.length(),
              ids.length,
              sampleLength,
              ids.length * sampleLength));
    }
  }
}
