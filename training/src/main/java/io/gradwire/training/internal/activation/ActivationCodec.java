package io.gradwire.training.internal.activation;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.kernel.ActivationQuantizationFormat;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.wire.MalformedMessageException;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/**
 * Encodes and decodes the batches of one direction of an activation channel, each by itself. {@link
 * AqSgdCodec} extends it to send differences from earlier batches.
 *
 * <pre>
 * | a mode u8 for each sample | the samples |
 * </pre>
 *
 * A sample is sent uncompressed if it holds NaN, infinity or a magnitude of 2^64 or more. A
 * quantization block never spans two samples.
 */
class ActivationCodec {
  /** The uncompressed elements. */
  static final byte RAW = 0;

  /** The quantized elements. */
  private static final byte QUANTIZED = 1;

  /** From this magnitude on a square overflows, so training has diverged or is about to. */
  static final float MAX_MAGNITUDE = 0x1p64f;

  final Kernels kernels;
  private final @Nullable ActivationQuantizationFormat format;

  /** With a null format every sample is sent uncompressed. */
  ActivationCodec(Kernels kernels, @Nullable ActivationQuantizationFormat format) {
    this.kernels = kernels;
    this.format = format;
  }

  final long maxBytes(ActivationBatch batch) {
    long coded = format == null ? 0 : format.bytes(batch.sampleLength()) + Integer.BYTES;
    return ActivationMessage.padded(batch.sampleCount())
        + batch.sampleCount() * ActivationMessage.padded(Math.max(batch.sampleBytes(), coded));
  }

  /** The bytes of one sample in a mode, or -1 if this codec has no such mode. */
  long encodedBytes(byte mode, ActivationBatch batch) {
    if (mode == QUANTIZED && format != null) {
      return format.bytes(batch.sampleLength());
    }
    return mode == RAW ? batch.sampleBytes() : -1;
  }

  /** Encodes a batch on whichever device holds it. */
  void encode(ActivationBatch batch, Tensor values, ActivationMessage out) {
    byte[] modes = new byte[batch.sampleCount()];
    if (format != null && values.length() > 0) {
      boolean inRange = kernels.maxMagnitude(values) < MAX_MAGNITUDE;
      for (int i = 0; i < modes.length; i++) {
        modes[i] =
            inRange || kernels.maxMagnitude(batch.slice(values, i, 1)) < MAX_MAGNITUDE
                ? QUANTIZED
                : RAW;
      }
    }
    out.frame.write(out.reserve(modes.length).offset(), modes, modes.length);
    for (int i = 0, n; i < modes.length; i += n) {
      n = mergeableCount(modes, i, batch);
      Tensor samples = batch.slice(values, i, n);
      FrameSlice slice = out.reserve(n * encodedBytes(modes[i], batch));
      if (modes[i] == QUANTIZED) {
        kernels.encodeDelta(samples, null, requireNonNull(format), slice);
      } else {
        kernels.copy(samples, slice.asTensor(samples.length(), batch.dataType()));
      }
    }
  }

  /** Reads the modes, and checks that the rest of the message has the length of their samples. */
  final byte[] readModes(ActivationBatch batch, ActivationMessage in) {
    long modesAt = in.take(batch.sampleCount()).offset();
    byte[] modes = new byte[batch.sampleCount()];
    in.frame.read(modesAt, modes, modes.length);
    long total = 0;
    for (byte mode : modes) {
      long bytes = encodedBytes(mode, batch);
      if (bytes < 0 || (mode != RAW && batch.sampleLength() == 0)) {
        throw new MalformedMessageException("a sample in a mode that this spec does not have");
      }
      total += ActivationMessage.padded(bytes);
    }
    if (total != in.remaining()) {
      throw new MalformedMessageException(
          String.format(Locale.ROOT, "%d bytes for samples that take %d", in.remaining(), total));
    }
    return modes;
  }

  void decode(ActivationBatch batch, byte[] modes, ActivationMessage in, Tensor values) {
    for (int i = 0, n; i < modes.length; i += n) {
      n = mergeableCount(modes, i, batch);
      Tensor samples = batch.slice(values, i, n);
      FrameSlice slice = in.take(n * encodedBytes(modes[i], batch));
      if (modes[i] == QUANTIZED) {
        kernels.decodeDelta(slice, requireNonNull(format), false, samples);
      } else {
        kernels.copy(slice.asTensor(samples.length(), batch.dataType()), samples);
      }
    }
  }

  /**
   * How many samples from {@code first} on can be coded in one kernel pass, with the same bytes as
   * in one pass each.
   */
  private int mergeableCount(byte[] modes, int first, ActivationBatch batch) {
    boolean mergeable =
        encodedBytes(modes[first], batch) % Integer.BYTES == 0
            && (modes[first] == RAW || batch.sampleLength() % requireNonNull(format).block() == 0);
    int end = first + 1;
    while (mergeable && end < modes.length && modes[end] == modes[first]) {
      end++;
    }
    return end - first;
  }
}
