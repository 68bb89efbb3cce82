package io.gradwire.training.internal.activation;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.DeltaFormat;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.HalfFloats;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * Encodes and decodes the batches of one direction of an activation channel. Each sample has its
 * own mode.
 *
 * <pre>
 * | a mode u8 for each sample | the samples |
 * </pre>
 *
 * Samples are applied in order, so an id may occur twice in a batch.
 *
 * <p>A sample is sent uncompressed, and replaces its buffer, if its magnitude is over 4,096 times
 * the buffer's or under 1/16 of it (1/3, 1/7 and 1/15 at 2, 3 and 4 bits). It is sent uncompressed,
 * and leaves its buffer alone, if it holds NaN, infinity or a magnitude of 2^64 or more; with a
 * buffer, the limit is 8,188 if the tensor or the buffer is fp16. Each difference carries 32 bits
 * of the hash that it must produce, which the later stage checks. A quantization block never spans
 * two samples.
 */
final class ActivationCodec {
  /** The uncompressed elements. The sample's buffer is left unchanged. */
  private static final byte RAW = 0;

  /** The quantized elements. */
  private static final byte QUANTIZED = 1;

  /** The uncompressed elements, which also become the sample's buffer. */
  private static final byte RAW_CACHED = 2;

  /** The quantized difference from the buffer, then the low 32 bits of the buffer's new hash. */
  private static final byte DELTA = 3;

  /** From this magnitude on a square overflows, so training has diverged or is about to. */
  private static final float MAX_MAGNITUDE = 0x1p64f;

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

  private final Kernels kernels;
  private final @Nullable DeltaFormat code;
  private final @Nullable ActivationCache cache;
  private final PagedFrame staging = new PagedFrame();

  /**
   * With a null {@code code} every sample is sent uncompressed. With a null cache, values are
   * quantized instead of differences.
   */
  ActivationCodec(Kernels kernels, @Nullable DeltaFormat code, @Nullable ActivationCache cache) {
    this.kernels = kernels;
    this.code = code;
    this.cache = cache;
  }

  long maxBytes(BatchShape batchShape) {
    long coded = code == null ? 0 : code.bytes(batchShape.sampleLength()) + Integer.BYTES;
    return ActivationMessage.padded(batchShape.sampleCount())
        + batchShape.sampleCount()
            * ActivationMessage.padded(Math.max(batchShape.sampleBytes(), coded));
  }

  private long encodedBytes(byte mode, BatchShape batchShape) {
    return mode == RAW || mode == RAW_CACHED
        ? batchShape.sampleBytes()
        : requireNonNull(code).bytes(batchShape.sampleLength());
  }

  /** Encodes a batch without using the cache, on whichever device holds it. */
  void encode(BatchShape batchShape, Tensor batch, ActivationMessage out) {
    byte[] modes = new byte[batchShape.sampleCount()];
    if (code != null && batch.length() > 0) {
      boolean inRange = kernels.maxMagnitude(batch) < MAX_MAGNITUDE;
      for (int i = 0; i < modes.length; i++) {
        modes[i] =
            inRange || kernels.maxMagnitude(batchShape.samples(batch, i, 1)) < MAX_MAGNITUDE
                ? QUANTIZED
                : RAW;
      }
    }
    out.frame.write(out.reserve(modes.length).offset(), modes, modes.length);
    for (int i = 0, n; i < modes.length; i += n) {
      n = mergeableCount(modes, i, batchShape);
      Tensor samples = batchShape.samples(batch, i, n);
      FrameSlice slice = out.reserve(n * encodedBytes(modes[i], batchShape));
      if (modes[i] == QUANTIZED) {
        kernels.encodeDelta(samples, null, requireNonNull(code), slice);
      } else {
        kernels.copy(samples, slice.asTensor(samples.length(), batchShape.type()));
      }
    }
  }

  /** Encodes a batch of activations, and updates their buffers. */
  void encode(
      BatchShape batchShape, long[] ids, long shapeKey, Tensor batch, ActivationMessage out) {
    if (cache == null || batch.length() == 0) {
      encode(batchShape, batch, out);
      return;
    }
    Tensor onHost = hostTensorFor(batch);
    if (isOnDevice(batch)) {
      kernels.copy(batch, onHost);
    }
    byte[] modes = new byte[batchShape.sampleCount()];
    long modesAt = out.reserve(modes.length).offset();
    for (int i = 0; i < modes.length; i++) {
      modes[i] =
          encodeSample(cache, batchShape, ids[i], shapeKey, batchShape.samples(onHost, i, 1), out);
    }
    out.frame.write(modesAt, modes, modes.length);
  }

  private byte encodeSample(
      ActivationCache cache,
      BatchShape batchShape,
      long id,
      long shapeKey,
      Tensor sample,
      ActivationMessage out) {
    float magnitude = kernels.maxMagnitude(sample);
    float largest =
        Math.min(HalfFloats.largest(batchShape.type()), HalfFloats.largest(cache.type()));
    boolean inRange = magnitude < Math.min(MAX_MAGNITUDE, largest / HEADROOM);
    Tensor buffer = inRange ? cache.load(id, shapeKey, batchShape.sampleLength()) : null;
    if (buffer != null) {
      float before = kernels.maxMagnitude(buffer);
      float shrinkage = Math.min(MAX_SHRINKAGE, (float) ((1 << requireNonNull(code).bits()) - 1));
      if (before <= shrinkage * magnitude && magnitude <= MAX_GROWTH * before) {
        kernels.encodeDelta(
            sample, buffer, requireNonNull(code), out.reserve(encodedBytes(DELTA, batchShape)));
        out.putInt((int) cache.store(id, shapeKey, batchShape.sampleLength()));
        return DELTA;
      }
    }
    Tensor raw =
        out.reserve(batchShape.sampleBytes())
            .asTensor(batchShape.sampleLength(), batchShape.type());
    kernels.copy(sample, raw);
    return inRange && tryCache(cache, id, shapeKey, raw) ? RAW_CACHED : RAW;
  }

  private boolean tryCache(ActivationCache cache, long id, long shapeKey, Tensor raw) {
    boolean fits = cache.hasRoom(id, raw.length());
    if (fits) {
      kernels.copy(raw, cache.scratch(raw.length()));
      cache.store(id, shapeKey, raw.length());
    }
    return fits;
  }

  /** Reads the modes, and checks that the rest of the message has the length of their samples. */
  byte[] readModes(BatchShape batchShape, ActivationMessage in) {
    long modesAt = in.take(batchShape.sampleCount()).offset();
    byte[] modes = new byte[batchShape.sampleCount()];
    in.frame.read(modesAt, modes, modes.length);
    long total = 0;
    for (byte mode : modes) {
      boolean possible =
          cache == null ? mode == QUANTIZED && code != null : mode == RAW_CACHED || mode == DELTA;
      if (mode != RAW && (!possible || batchShape.sampleLength() == 0)) {
        throw new ActivationMessage.MalformedMessageException(
            "a sample in a mode that this spec does not have");
      }
      total +=
          ActivationMessage.padded(encodedBytes(mode, batchShape))
              + (mode == DELTA ? Integer.BYTES : 0);
    }
    if (total != in.remaining()) {
      throw new ActivationMessage.MalformedMessageException(
          String.format(Locale.ROOT, "%d bytes for samples that take %d", in.remaining(), total));
    }
    return modes;
  }

  /** Decodes a batch without using the cache. */
  void decode(BatchShape batchShape, byte[] modes, ActivationMessage in, Tensor batch) {
    for (int i = 0, n; i < modes.length; i += n) {
      n = mergeableCount(modes, i, batchShape);
      Tensor samples = batchShape.samples(batch, i, n);
      FrameSlice slice = in.take(n * encodedBytes(modes[i], batchShape));
      if (modes[i] == QUANTIZED) {
        kernels.decodeDelta(slice, requireNonNull(code), false, samples);
      } else {
        kernels.copy(slice.asTensor(samples.length(), batchShape.type()), samples);
      }
    }
  }

  /**
   * Decodes a batch of activations, and updates their buffers exactly as the sender updated its
   * own.
   */
  void decode(
      BatchShape batchShape,
      long[] ids,
      long shapeKey,
      byte[] modes,
      ActivationMessage in,
      Tensor batch) {
    if (cache == null || batch.length() == 0) {
      decode(batchShape, modes, in, batch);
      return;
    }
    Tensor onHost = hostTensorFor(batch);
    for (int i = 0; i < modes.length; i++) {
      FrameSlice slice = in.take(encodedBytes(modes[i], batchShape));
      Tensor sample =
          modes[i] == DELTA
              ? applyDelta(cache, batchShape, ids[i], shapeKey, slice, in.getInt())
              : slice.asTensor(batchShape.sampleLength(), batchShape.type());
      if (modes[i] == RAW_CACHED && !tryCache(cache, ids[i], shapeKey, sample)) {
        throw new ActivationMessage.MalformedMessageException(
            "more buffers than this end has room for");
      }
      kernels.copy(sample, batchShape.samples(onHost, i, 1));
    }
    if (isOnDevice(batch)) {
      kernels.copy(onHost, batch);
    }
  }

  private Tensor applyDelta(
      ActivationCache cache,
      BatchShape batchShape,
      long id,
      long shapeKey,
      FrameSlice delta,
      int expectedHash) {
    Tensor buffer = cache.load(id, shapeKey, batchShape.sampleLength());
    if (buffer == null) {
      throw new ActivationMessage.MalformedMessageException(
          "a change of sample " + id + ", which has no buffer here");
    }
    kernels.decodeDelta(delta, requireNonNull(code), true, buffer);
    if ((int) cache.store(id, shapeKey, batchShape.sampleLength()) != expectedHash) {
      throw new ActivationMessage.MalformedMessageException(
          "a change of sample " + id + " that gives another buffer here");
    }
    return buffer;
  }

  /**
   * How many samples from {@code first} on can be coded in one kernel pass, with the same bytes as
   * in one pass each.
   */
  private int mergeableCount(byte[] modes, int first, BatchShape batchShape) {
    boolean mergeable =
        encodedBytes(modes[first], batchShape) % Integer.BYTES == 0
            && (modes[first] == RAW
                || batchShape.sampleLength() % requireNonNull(code).block() == 0);
    int end = first + 1;
    while (mergeable && end < modes.length && modes[end] == modes[first]) {
      end++;
    }
    return end - first;
  }

  private static boolean isOnDevice(Tensor batch) {
    return SegmentedTensor.cast(batch).device() != SegmentedTensor.HOST;
  }

  /** The buffers are on the host, so a batch on a GPU is staged there in a single copy. */
  private Tensor hostTensorFor(Tensor batch) {
    if (!isOnDevice(batch)) {
      return batch;
    }
    staging.resizeKeepingCapacity(batch.length() * batch.dataType().bytes());
    return staging.asTensor(0, batch.length(), batch.dataType());
  }
}
