package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.tensor.HalfFloats;
import io.gradwire.compress.internal.tensor.TensorTile;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * Encodes and decodes the {@link ActivationQuantizationFormat} on one thread, one strip of whole
 * blocks at a time.
 */
final class ActivationQuantizer {
  /** The inverse of a smaller step could overflow. Such a block decodes to zeros. */
  private static final float MIN_STEP = 0x1p-100f;

  /**
   * The fraction of a delta's range that the four 2-bit levels span. For bell-shaped deltas this
   * halves the squared error, and the clipped part is sent with the next delta.
   */
  private static final float TWO_BIT_COVERAGE = 0.625f;

  private static final int UPPER_HALF = 0xffff0000;
  private static final int NAN_HEADER = 0x7fc07fc0;

  private final KernelLoops loops;
  private final QuantizationLoops quantizationLoops;
  private final float[] deltas = new float[TensorTile.SIZE];
  private final float[] sums = new float[TensorTile.SIZE];
  private final byte[] fields = new byte[ActivationQuantizationFormat.MAX_BLOCK + Long.BYTES];
  private final byte[] bytes =
      new byte[(int) new ActivationQuantizationFormat(8, 8).bytes(TensorTile.SIZE) + Long.BYTES];

  ActivationQuantizer(KernelLoops loops) {
    this.loops = loops;
    quantizationLoops = loops.quantizationLoops();
  }

  /** The number of elements in a strip. */
  static int stripLength(ActivationQuantizationFormat code) {
    return TensorTile.SIZE / code.block() * code.block();
  }

  void encode(
      Tensor x,
      @Nullable Tensor base,
      ActivationQuantizationFormat code,
      long at,
      int n,
      FrameSlice out) {
    x.read(at, deltas, 0, n);
    if (base != null) {
      base.read(at, sums, 0, n);
      loops.addScaled(sums, 0, -1, deltas, 0, n);
    }
    int highest = (1 << code.bits()) - 1;
    float coverage = base != null && code.bits() == 2 ? TWO_BIT_COVERAGE : 1;
    int size = (int) code.bytes(code.block());
    for (int i = 0, to = 0; i < n; i += code.block(), to += size) {
      int count = Math.min(code.block(), n - i);
      int header = header(i, count, highest, coverage);
      if (step(header) > 0) {
        quantizationLoops.roundAbove(
            deltas, i, count, minimum(header), 1 / step(header), highest, fields);
      } else {
        Arrays.fill(fields, 0, count, (byte) 0);
      }
      if (base != null) {
        quantizationLoops.addFields(fields, minimum(header), step(header), sums, i, count);
      }
      BitPacking.INTS.set(bytes, to, header);
      BitPacking.packFields(
          fields, count, code.bits(), bytes, to + ActivationQuantizationFormat.HEADER_BYTES);
    }
    out.frame().write(out.offset() + code.bytes(at), bytes, (int) code.bytes(n));
    if (base != null) {
      store(base, at, n);
    }
  }

  /**
   * Rounds the minimum and the step away from zero, so that a coverage of 1 includes every element.
   */
  private int header(int at, int n, int highest, float coverage) {
    int positive = quantizationLoops.maxBits(deltas, at, n, 0);
    int negative = quantizationLoops.maxBits(deltas, at, n, Integer.MIN_VALUE);
    if (Math.max(positive, negative)
        >= SparseVector.magnitudeKey(ActivationQuantizationFormat.LIMIT)) {
      return NAN_HEADER;
    }
    int below = upToBfloat16(SparseVector.magnitudeKey(Float.intBitsToFloat(negative) * coverage));
    float range = Float.intBitsToFloat(positive) * coverage + Float.intBitsToFloat(below);
    int step = upToBfloat16(SparseVector.magnitudeKey(range / (float) highest));
    return step(step) < MIN_STEP ? 0 : step | ((below | Integer.MIN_VALUE) >>> Short.SIZE);
  }

  private static int upToBfloat16(int key) {
    return (key + ~UPPER_HALF) & UPPER_HALF;
  }

  private static float minimum(int header) {
    return Float.intBitsToFloat(header << Short.SIZE);
  }

  private static float step(int header) {
    return Float.intBitsToFloat(header & UPPER_HALF);
  }

  void decode(
      FrameSlice encoded,
      ActivationQuantizationFormat code,
      boolean adds,
      long at,
      int n,
      Tensor out) {
    encoded.frame().read(encoded.offset() + code.bytes(at), bytes, (int) code.bytes(n));
    if (adds) {
      out.read(at, sums, 0, n);
    } else {
      Arrays.fill(sums, 0, n, 0);
    }
    int size = (int) code.bytes(code.block());
    for (int i = 0, from = 0; i < n; i += code.block(), from += size) {
      int count = Math.min(code.block(), n - i);
      int header = (int) BitPacking.INTS.get(bytes, from);
      BitPacking.unpackFields(
          bytes, from + ActivationQuantizationFormat.HEADER_BYTES, code.bits(), fields, count);
      quantizationLoops.addFields(fields, minimum(header), step(header), sums, i, count);
    }
    store(out, at, n);
  }

  private void store(Tensor out, long at, int n) {
    loops.finish(sums, 0, 1, sums, 0, n);
    HalfFloats.saturate(sums, n, out.dataType());
    out.write(at, sums, 0, n);
  }
}
