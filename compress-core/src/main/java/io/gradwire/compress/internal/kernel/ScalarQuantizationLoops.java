package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.internal.tensor.HalfFloats;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;

/** The scalar quantization loops, which define the results for every backend. */
final class ScalarQuantizationLoops implements QuantizationLoops {
  private static final VarHandle SHORTS =
      MethodHandles.byteArrayViewVarHandle(short[].class, ByteOrder.LITTLE_ENDIAN);

  @Override
  public int addAndMeasure(float[] x, int xAt, float scale, float[] v, int vAt, int n) {
    int max = 0;
    for (int i = 0; i < n; i++) {
      v[vAt + i] += scale * x[xAt + i];
      max = Math.max(max, SparseVector.magnitudeKey(v[vAt + i]));
    }
    return max;
  }

  @Override
  public int maxBits(float[] v, int at, int n, int flip) {
    int max = 0;
    for (int i = 0; i < n; i++) {
      max = Math.max(max, Float.floatToRawIntBits(v[at + i]) ^ flip);
    }
    return max;
  }

  private static int rint(float value) {
    return Float.floatToRawIntBits(value + ROUNDER) - ROUNDER_BITS;
  }

  @Override
  public int sumOfRounded(float[] v, int at, int n, float factor) {
    int sum = 0;
    for (int i = 0; i < n; i++) {
      sum += rint(Math.abs(v[at + i]) * factor);
    }
    return sum;
  }

  @Override
  public void round(
      float[] v, int at, int n, float factor, Quantizer.Format format, byte[] levels, int to) {
    for (int i = 0; i < n; i++) {
      levels[to + i] =
          (byte) Math.min(format.highest, Math.max(format.lowest, rint(v[at + i] * factor)));
    }
  }

  @Override
  public void roundDithered(
      float[] v,
      int at,
      int n,
      float factor,
      byte[] noise,
      Quantizer.Format format,
      byte[] levels,
      int to) {
    roundDithered(v, at, 0, n, factor, noise, format, levels, to);
  }

  static void roundDithered(
      float[] v,
      int at,
      int from,
      int n,
      float factor,
      byte[] noise,
      Quantizer.Format format,
      byte[] levels,
      int to) {
    for (int i = from; i < n; i++) {
      int k = Short.toUnsignedInt((short) SHORTS.get(noise, Short.BYTES * i));
      float dither = Float.intBitsToFloat(DITHER_BITS | (k << 7)) - 1.5f;
      int level = rint(v[at + i] * factor + dither);
      levels[to + i] = (byte) Math.min(format.highest, Math.max(format.lowest, level));
    }
  }

  @Override
  public void roundAndSubtract(
      float[] v, int at, int n, float step, Quantizer.Format format, byte[] levels, int to) {
    round(v, at, n, 1 / step, format, levels, to);
    addLevels(levels, to, step, -1, v, at, n);
  }

  @Override
  public void signs(float[] v, int at, int n, byte[] levels, int to) {
    for (int i = 0; i < n; i++) {
      // Adding zero makes -0 positive.
      levels[to + i] = (byte) ((Float.floatToRawIntBits(v[at + i] + 0f) >> 31) | 1);
    }
  }

  @Override
  public void addLevels(
      byte[] levels, int from, float step, float coefficient, float[] out, int at, int n) {
    for (int i = 0; i < n; i++) {
      out[at + i] += coefficient * (levels[from + i] * step);
    }
  }

  @Override
  public void roundAbove(
      float[] v, int at, int n, float minimum, float factor, int highest, byte[] fields) {
    roundAbove(v, at, 0, n, minimum, factor, highest, fields);
  }

  static void roundAbove(
      float[] v,
      int at,
      int first,
      int n,
      float minimum,
      float factor,
      int highest,
      byte[] fields) {
    for (int i = first; i < n; i++) {
      fields[i] = (byte) Math.min(highest, Math.max(0, rint((v[at + i] - minimum) * factor)));
    }
  }

  @Override
  public void addFields(byte[] fields, float minimum, float step, float[] out, int at, int n) {
    addFields(fields, minimum, step, out, at, 0, n);
  }

  static void addFields(
      byte[] fields, float minimum, float step, float[] out, int at, int first, int n) {
    for (int i = first; i < n; i++) {
      out[at + i] += minimum + Byte.toUnsignedInt(fields[i]) * step;
    }
  }

  @Override
  public void narrow(float[] v, int at, int n, boolean bfloat16, short[] out) {
    narrow(v, at, 0, n, bfloat16, out);
  }

  static void narrow(float[] v, int at, int first, int n, boolean bfloat16, short[] out) {
    for (int i = first; i < n; i++) {
      out[i] = bfloat16 ? HalfFloats.toBfloat16(v[at + i]) : HalfFloats.toFloat16(v[at + i]);
    }
  }

  @Override
  public void addHalves(
      byte[] halves, boolean bfloat16, float coefficient, float[] out, int at, int n) {
    addHalves(halves, bfloat16, coefficient, out, at, 0, n);
  }

  static void addHalves(
      byte[] halves, boolean bfloat16, float coefficient, float[] out, int at, int first, int n) {
    for (int i = first; i < n; i++) {
      short half = (short) SHORTS.get(halves, Short.BYTES * i);
      out[at + i] +=
          coefficient * (bfloat16 ? HalfFloats.fromBfloat16(half) : HalfFloats.fromFloat16(half));
    }
  }
}
