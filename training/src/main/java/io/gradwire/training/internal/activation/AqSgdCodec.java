package io.gradwire.training.internal.activation;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.ActivationQuantizationFormat;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.HalfFloats;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.wire.MalformedMessageException;

/**
 * AQ-SGD: sends the quantized difference between a sample's activations and its buffer, and updates
 * the buffers of both ends alike. Samples are applied in order, so an id may occur twice in a
 * batch.
 *
 * <p>A sample is sent uncompressed, and replaces its buffer, if its magnitude is over 4,096 times
 * the buffer's or under 1/16 of it (1/3, 1/7 and 1/15 at 2, 3 and 4 bits). It is sent uncompressed,
 * and leaves its buffer alone, if it holds NaN, infinity or a magnitude of 2^64 or more; the limit
 * is 8,188 if the tensor or the buffer is fp16.
 */
final class AqSgdCodec extends ActivationCodec {
  /** The uncompressed elements, which also become the sample's buffer. */
  private static final byte RAW_CACHED = 2;

  /** The quantized difference from the buffer, then the low 32 bits of the buffer's new hash. */
  private static final byte DELTA = 3;

  /**
   * If the buffer is this many times larger than the sample, the quantization error of their
   * difference would drown the sample. With few bits the limit is lower: the number of steps
   * between quantization levels.
   */
  private static final float MAX_SHRINKAGE = 16;

  /**
   * A sample this many times larger than its buffer is an outlier, or has nothing in common with
   * the buffer.
   */
  private static final float MAX_GROWTH = 4096;

  /**
   * Within the limits above, an updated buffer is at most this many times the sample's magnitude.
   */
  private static final float HEADROOM = 8;

  private final ActivationQuantizationFormat deltaFormat;
  private final ActivationCache cache;
  private final PagedFrame staging = new PagedFrame();

  AqSgdCodec(Kernels kernels, ActivationQuantizationFormat deltaFormat, ActivationCache cache) {
    super(kernels, deltaFormat);
    this.deltaFormat = deltaFormat;
    this.cache = cache;
  }

  @Override
  long encodedBytes(byte mode, ActivationBatch batch) {
    return switch (mode) {
      case RAW, RAW_CACHED -> batch.sampleBytes();
      case DELTA -> deltaFormat.bytes(batch.sampleLength()) + Integer.BYTES;
      default -> -1;
    };
  }

  @Override
  void encode(ActivationBatch batch, Tensor values, ActivationMessage out) {
    if (values.length() == 0) {
      super.encode(batch, values, out);
      return;
    }
    Tensor onHost = hostTensorFor(values);
    if (isOnDevice(values)) {
      kernels.copy(values, onHost);
    }
    byte[] modes = new byte[batch.sampleCount()];
    long modesAt = out.reserve(modes.length).offset();
    long shapeKey = batch.shapeKey();
    for (int i = 0; i < modes.length; i++) {
      modes[i] = encodeSample(batch.ids()[i], shapeKey, batch.slice(onHost, i, 1), out);
    }
    out.frame.write(modesAt, modes, modes.length);
  }

  private byte encodeSample(long id, long shapeKey, Tensor sample, ActivationMessage out) {
    long length = sample.length();
    DataType type = sample.dataType();
    float magnitude = kernels.maxMagnitude(sample);
    float largest = Math.min(HalfFloats.largest(type), HalfFloats.largest(cache.type()));
    boolean inRange = magnitude < Math.min(MAX_MAGNITUDE, largest / HEADROOM);
    Tensor buffer = inRange ? cache.load(id, shapeKey, length) : null;
    if (buffer != null) {
      float before = kernels.maxMagnitude(buffer);
      float shrinkage = Math.min(MAX_SHRINKAGE, (float) ((1 << deltaFormat.bits()) - 1));
      if (before <= shrinkage * magnitude && magnitude <= MAX_GROWTH * before) {
        kernels.encodeDelta(sample, buffer, deltaFormat, out.reserve(deltaFormat.bytes(length)));
        out.putInt((int) cache.store(id, shapeKey, length));
        return DELTA;
      }
    }
    Tensor raw = out.reserve(length * type.bytes()).asTensor(length, type);
    kernels.copy(sample, raw);
    return inRange && tryCache(id, shapeKey, raw) ? RAW_CACHED : RAW;
  }

  private boolean tryCache(long id, long shapeKey, Tensor raw) {
    boolean fits = cache.hasRoom(id, raw.length());
    if (fits) {
      kernels.copy(raw, cache.scratch(raw.length()));
      cache.store(id, shapeKey, raw.length());
    }
    return fits;
  }

  @Override
  void decode(ActivationBatch batch, byte[] modes, ActivationMessage in, Tensor values) {
    if (values.length() == 0) {
      return;
    }
    Tensor onHost = hostTensorFor(values);
    long shapeKey = batch.shapeKey();
    for (int i = 0; i < modes.length; i++) {
      long id = batch.ids()[i];
      Tensor sample =
          modes[i] == DELTA
              ? applyDelta(id, shapeKey, batch.sampleLength(), in)
              : in.take(batch.sampleBytes()).asTensor(batch.sampleLength(), batch.dataType());
      if (modes[i] == RAW_CACHED && !tryCache(id, shapeKey, sample)) {
        throw new MalformedMessageException("more buffers than this end has room for");
      }
      kernels.copy(sample, batch.slice(onHost, i, 1));
    }
    if (isOnDevice(values)) {
      kernels.copy(onHost, values);
    }
  }

  private Tensor applyDelta(long id, long shapeKey, long length, ActivationMessage in) {
    Tensor buffer = cache.load(id, shapeKey, length);
    if (buffer == null) {
      throw new MalformedMessageException(
          "a change of sample " + id + ", which has no buffer here");
    }
    kernels.decodeDelta(in.take(deltaFormat.bytes(length)), deltaFormat, true, buffer);
    if ((int) cache.store(id, shapeKey, length) != in.getInt()) {
      throw new MalformedMessageException(
          "a change of sample " + id + " that gives another buffer here");
    }
    return buffer;
  }

  private static boolean isOnDevice(Tensor values) {
    return SegmentedTensor.cast(values).device() != SegmentedTensor.HOST;
  }

  /** The buffers are on the host, so a batch on a GPU is staged there in a single copy. */
  private Tensor hostTensorFor(Tensor values) {
    if (!isOnDevice(values)) {
      return values;
    }
    staging.resizeKeepingCapacity(values.length() * values.dataType().bytes());
    return staging.asTensor(0, values.length(), values.dataType());
  }
}
