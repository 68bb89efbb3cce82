package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.Span;
import io.gradwire.compress.internal.tensor.HalfFloats;
import io.gradwire.compress.internal.tensor.Tile;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** Encodes and decodes the {@link DeltaCode} on one thread, one strip of whole blocks at a time. */
final class DeltaCoder {
  /** The inverse of a smaller step could overflow. Such a block decodes to zeros. */
  private static final float LEAST_STEP = 0x1p-100f;

  /** The fraction of a delta's range that the four 2-bit levels span. For bell-shaped deltas this halves the squared error, and the clipped part is sent with the next delta. */
  private static final float TWO_BIT_REACH = 0.625f;

  private static final int UPPER_HALF = 0xffff0000;
  private static final int NAN_HEADER = 0x7fc07fc0;

  private final Loops loops;
  private final CodeLoops codes;
  private final float[] changes = new float[Tile.SIZE];
  private final float[] sums = new float[Tile.SIZE];
  private final byte[] fields = new byte[DeltaCode.MAX_BLOCK + Long.BYTES];
  private final byte[] bytes = new byte[(int) new DeltaCode(8, 8).bytes(Tile.SIZE) + Long.BYTES];

  DeltaCoder(Loops loops) {
    this.loops = loops;
    codes = loops.codes();
  }

  /** The number of elements in a strip. */
  static int length(DeltaCode code) {
    return Tile.SIZE / code.block() * code.block();
  }

  void encode(Tensor x, @Nullable Tensor base, DeltaCode code, long at, int n, Span out) {
    x.read(at, changes, 0, n);
    if (base != null) {
      base.read(at, sums, 0, n);
      loops.addScaled(sums, 0, -1, changes, 0, n);
    }
    int highest = (1 << code.bits()) - 1;
    float reach = base != null && code.bits() == 2 ? TWO_BIT_REACH : 1;
    int size = (int) code.bytes(code.block());
    for (int i = 0, to = 0; i < n; i += code.block(), to += size) {
      int count = Math.min(code.block(), n - i);
      int header = header(i, count, highest, reach);
      if (step(header) > 0) {
        codes.roundAbove(changes, i, count, minimum(header), 1 / step(header), highest, fields);
      } else {
        Arrays.fill(fields, 0, count, (byte) 0);
      }
      if (base != null) {
        codes.addFields(fields, minimum(header), step(header), sums, i, count);
      }
      Packing.INTS.set(bytes, to, header);
      Packing.packFields(fields, count, code.bits(), bytes, to + DeltaCode.HEADER_BYTES);
    }
    out.frame().write(out.at() + code.bytes(at), bytes, (int) code.bytes(n));
    if (base != null) {
      store(base, at, n);
    }
  }

  /** Rounds the minimum and the step away from zero, so that a coverage of 1 includes every element. */
  private int header(int at, int n, int highest, float reach) {
    int positive = codes.maxBits(changes, at, n, 0);
    int negative = codes.maxBits(changes, at, n, Integer.MIN_VALUE);
    if (Math.max(positive, negative) >= Selection.key(DeltaCode.LIMIT)) {
      return NAN_HEADER;
    }
    int below = upToBfloat16(Selection.key(Float.intBitsToFloat(negative) * reach));
    float range = Float.intBitsToFloat(positive) * reach + Float.intBitsToFloat(below);
    int step = upToBfloat16(Selection.key(range / (float) highest));
    return step(step) < LEAST_STEP ? 0 : step | ((below | Integer.MIN_VALUE) >>> Short.SIZE);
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

  void decode(Span run, DeltaCode code, boolean adds, long at, int n, Tensor out) {
    run.frame().read(run.at() + code.bytes(at), bytes, (int) code.bytes(n));
    if (adds) {
      out.read(at, sums, 0, n);
    } else {
      Arrays.fill(sums, 0, n, 0);
    }
    int size = (int) code.bytes(code.block());
    for (int i = 0, from = 0; i < n; i += code.block(), from += size) {
      int count = Math.min(code.block(), n - i);
      int header = (int) Packing.INTS.get(bytes, from);
      Packing.unpackFields(bytes, from + DeltaCode.HEADER_BYTES, code.bits(), fields, count);
      codes.addFields(fields, minimum(header), step(header), sums, i, count);
    }
    store(out, at, n);
  }

  private void store(Tensor out, long at, int n) {
    loops.finish(sums, 0, 1, sums, 0, n);
    HalfFloats.saturate(sums, n, out.dataType());
    out.write(at, sums, 0, n);
  }
}
