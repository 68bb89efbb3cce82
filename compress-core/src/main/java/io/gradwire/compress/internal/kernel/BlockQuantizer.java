package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.tensor.HalfFloats;
import io.gradwire.compress.internal.tensor.TensorTile;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.ShortBuffer;
import java.util.Arrays;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Quantizes and dequantizes on one thread, one strip at a time. A strip is a few whole blocks that
 * fit in the CPU cache.
 */
final class BlockQuantizer {
  /** The inverse of a smaller step could overflow, so such a block is scaled up first. */
  private static final float MIN_STEP = 0x1p-100f;

  private static final float UPSCALE = 0x1p64f;

  /**
   * Magnitudes are summed as integers, with the largest scaled to this, so that a block's sum
   * cannot overflow.
   */
  private static final float FIXED_POINT_SCALE = 0x1p14f;

  private final KernelLoops loops;
  private final QuantizationLoops quantizationLoops;
  private final Quantizer quantizer;
  private final Quantizer.Format format;
  private final int stripLength;
  private final TensorTile input;
  private final TensorTile output;
  private final float[] values;
  private final float[] work;
  private final byte[] levels;
  private final byte[] noise;
  private final byte[] bytes;
  private final short[] halves;
  private final ShortBuffer bytesAsHalves;

  BlockQuantizer(KernelLoops loops, Quantizer quantizer) {
    this.loops = loops;
    this.quantizer = quantizer;
    quantizationLoops = loops.quantizationLoops();
    format = quantizer.format();
    stripLength = Math.max(1, TensorTile.SIZE / quantizer.block()) * quantizer.block();
    input = new TensorTile(stripLength);
    output = new TensorTile(stripLength);
    values = new float[stripLength];
    work = new float[quantizer.block()];
    levels = new byte[quantizer.block() + Long.BYTES];
    noise = new byte[quantizer.stochastic() ? Short.BYTES * quantizer.block() : 0];
    bytes = new byte[(int) quantizer.bytes(stripLength) + Long.BYTES];
    halves = new short[format.hasBlocks() ? 0 : stripLength];
    bytesAsHalves = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN).asShortBuffer();
  }

  Quantizer quantizer() {
    return quantizer;
  }

  /** The number of elements in a strip. */
  int stripLength() {
    return stripLength;
  }

  void release() {
    input.release();
    output.release();
  }

  void encode(
      Tensor x, float scale, @Nullable Tensor residual, long seed, long at, int n, FrameSlice out) {
    input.load(x, at, n);
    if (residual != null) {
      output.load(residual, at, n);
      encodeWithFeedback(scale, seed, at, n);
      output.store(residual, at, n);
    } else if (scale == 1) {
      encode(input.array(), input.offset(), seed, at, n);
    } else {
      loops.scale(input.array(), input.offset(), scale, values, 0, n);
      encode(values, 0, seed, at, n);
    }
    out.frame().write(out.offset() + quantizer.bytes(at), bytes, (int) quantizer.bytes(n));
  }

  private void encode(float[] v, int vAt, long seed, long at, int n) {
    if (!format.hasBlocks()) {
      narrow(v, vAt, n);
      return;
    }
    int size = (int) quantizer.bytes(quantizer.block());
    for (int i = 0, to = 0; i < n; i += quantizer.block(), to += size) {
      int count = Math.min(quantizer.block(), n - i);
      float step = step(v, vAt + i, count, loops.maxKey(v, vAt + i, count), quantizer.stochastic());
      encodeBlock(v, vAt + i, count, step, false, seed, at + i, to);
    }
  }

  /**
   * Goes through shorts, because JDK 17 may allocate a vector on the heap to reinterpret it as
   * bytes.
   */
  private void narrow(float[] v, int vAt, int n) {
    quantizationLoops.narrow(v, vAt, n, format == Quantizer.Format.BF16, halves);
    bytesAsHalves.put(0, halves, 0, n);
  }

  /**
   * Clamps to the format's range, so that the residual keeps the excess and never becomes infinite.
   */
  private void narrowWithinRange(float[] v, int vAt, int n) {
    DataType type = format == Quantizer.Format.BF16 ? DataType.BFLOAT16 : DataType.FLOAT16;
    if (loops.maxKey(v, vAt, n) <= SparseVector.magnitudeKey(HalfFloats.largest(type))) {
      narrow(v, vAt, n);
    } else {
      System.arraycopy(v, vAt, values, 0, n);
      HalfFloats.saturate(values, n, type);
      narrow(values, 0, n);
    }
  }

  private void encodeWithFeedback(float scale, long seed, long at, int n) {
    float[] x = input.array();
    float[] v = output.array();
    int xAt = input.offset();
    int vAt = output.offset();
    if (!format.hasBlocks()) {
      loops.addScaled(x, xAt, scale, v, vAt, n);
      narrowWithinRange(v, vAt, n);
      quantizationLoops.addHalves(bytes, format == Quantizer.Format.BF16, -1, v, vAt, n);
      return;
    }
    int size = (int) quantizer.bytes(quantizer.block());
    for (int i = 0, to = 0; i < n; i += quantizer.block(), to += size) {
      int count = Math.min(quantizer.block(), n - i);
      int largest = quantizationLoops.addAndMeasure(x, xAt + i, scale, v, vAt + i, count);
      float step = step(v, vAt + i, count, largest, false);
      encodeBlock(v, vAt + i, count, step, true, seed, at + i, to);
    }
  }

  /**
   * Computes a block's step, which is NaN if an element is not finite. No level times the step
   * overflows.
   *
   * @param unclipped whether the levels must reach the largest element of each sign
   */
  private float step(float[] v, int at, int n, int largestKey, boolean unclipped) {
    float largest = Float.intBitsToFloat(largestKey);
    if (largest == 0 || !Float.isFinite(largest)) {
      return largest == 0 ? 0 : Float.NaN;
    }
    if (format == Quantizer.Format.SIGN) {
      int units =
          largest < MIN_STEP
              ? quantizationLoops.sumOfRounded(
                  upscaled(v, at, n), 0, n, FIXED_POINT_SCALE / (largest * UPSCALE))
              : quantizationLoops.sumOfRounded(v, at, n, FIXED_POINT_SCALE / largest);
      return largest * ((float) units / (FIXED_POINT_SCALE * (float) n));
    }
    float maxLevel = (float) -format.lowest;
    float step = largest / maxLevel;
    if (step < Float.MIN_NORMAL && step * maxLevel < largest) {
      step = Math.nextUp(step);
    } else if (Float.isInfinite(step * maxLevel)) {
      step = Math.nextDown(step);
    }
    if (format != Quantizer.Format.INT2) {
      return step;
    }
    boolean positive = quantizationLoops.maxBits(v, at, n, 0) == largestKey;
    if (unclipped) {
      float opposite =
          Float.intBitsToFloat(
              quantizationLoops.maxBits(v, at, n, positive ? Integer.MIN_VALUE : 0));
      step = Math.min(Float.MAX_VALUE / maxLevel, Math.max(step, opposite));
    }
    return positive ? -step : step;
  }

  private float[] upscaled(float[] v, int at, int n) {
    loops.scale(v, at, UPSCALE, work, 0, n);
    return work;
  }

  /**
   * Writes a block to {@link #bytes}. If {@code subtract} is set, also subtracts its decoded values
   * from v.
   */
  private void encodeBlock(
      float[] v, int at, int n, float step, boolean subtract, long seed, long index, int to) {
    BitPacking.INTS.set(bytes, to, Float.floatToRawIntBits(step));
    boolean inPlace = format.bits == Byte.SIZE;
    byte[] target = inPlace ? bytes : levels;
    int targetAt = inPlace ? to + Float.BYTES : 0;
    boolean normalStep = Math.abs(step) >= MIN_STEP && format != Quantizer.Format.SIGN;
    boolean fused = subtract && normalStep && !quantizer.stochastic();
    if (fused) {
      quantizationLoops.roundAndSubtract(v, at, n, step, format, target, targetAt);
    } else if (normalStep) {
      round(v, at, n, 1 / step, seed, index, target, targetAt);
    } else if (step == 0 || Float.isNaN(step)) {
      Arrays.fill(target, targetAt, targetAt + n, (byte) 0);
    } else if (format == Quantizer.Format.SIGN) {
      quantizationLoops.signs(v, at, n, target, targetAt);
    } else {
      round(upscaled(v, at, n), 0, n, 1 / (step * UPSCALE), seed, index, target, targetAt);
    }
    if (subtract && !fused) {
      quantizationLoops.addLevels(target, targetAt, step, -1, v, at, n);
    }
    if (!inPlace) {
      BitPacking.pack(levels, n, format.bits, bytes, to + Float.BYTES);
    }
  }

  /** Stochastic rounding first shifts each element by up to half a step, using 16 random bits. */
  private void round(
      float[] v, int at, int n, float factor, long seed, long index, byte[] target, int targetAt) {
    if (!quantizer.stochastic()) {
      quantizationLoops.round(v, at, n, factor, format, target, targetAt);
      return;
    }
    for (int i = 0; i < (n + 3) / 4; i++) {
      BitPacking.LONGS.set(noise, Long.BYTES * i, SplitMixRandom.at(seed, (index >>> 2) + i));
    }
    quantizationLoops.roundDithered(v, at, n, factor, noise, format, target, targetAt);
  }

  void sum(List<FrameSlice> addends, SumCoefficients coefficients, long at, int n, Tensor out) {
    Arrays.fill(values, 0, n, 0);
    for (int addend = 0; addend < addends.size(); addend++) {
      load(addends.get(addend), at, n);
      add(coefficients.coefficient(addend), n);
    }
    output.openForWrite(out, at, n);
    loops.finish(values, 0, coefficients.divisor(), output.array(), output.offset(), n);
    output.store(out, at, n);
  }

  private void load(FrameSlice encoded, long at, int n) {
    encoded.frame().read(encoded.offset() + quantizer.bytes(at), bytes, (int) quantizer.bytes(n));
  }

  private void add(float coefficient, int n) {
    if (!format.hasBlocks()) {
      quantizationLoops.addHalves(
          bytes, format == Quantizer.Format.BF16, coefficient, values, 0, n);
      return;
    }
    int size = (int) quantizer.bytes(quantizer.block());
    for (int i = 0, from = 0; i < n; i += quantizer.block(), from += size) {
      int count = Math.min(quantizer.block(), n - i);
      if (format.bits == Byte.SIZE) {
        quantizationLoops.addLevels(
            bytes, from + Float.BYTES, stepAt(from), coefficient, values, i, count);
      } else {
        BitPacking.unpack(bytes, from + Float.BYTES, format.bits, levels, count);
        quantizationLoops.addLevels(levels, 0, stepAt(from), coefficient, values, i, count);
      }
    }
  }

  private float stepAt(int from) {
    return Float.intBitsToFloat((int) BitPacking.INTS.get(bytes, from));
  }

  boolean isFinite(FrameSlice encoded, long at, int n) {
    load(encoded, at, n);
    int end = (int) quantizer.bytes(n);
    if (format.hasBlocks()) {
      boolean finite = true;
      int size = (int) quantizer.bytes(quantizer.block());
      for (int from = 0; from < end; from += size) {
        finite &= Float.isFinite(stepAt(from) * (float) format.lowest);
      }
      return finite;
    }
    // Adding 1 to an exponent of all ones carries into the sign.
    long exponents = format == Quantizer.Format.BF16 ? 0x7f807f807f807f80L : 0x7c007c007c007c00L;
    long ones = exponents & ~(exponents << 1);
    long carries = 0;
    BitPacking.LONGS.set(bytes, end, 0L);
    for (int from = 0; from < end; from += Long.BYTES) {
      carries |= ((long) BitPacking.LONGS.get(bytes, from) & exponents) + ones;
    }
    return (carries & 0x8000800080008000L) == 0;
  }
}
