package io.gradwire.compress.internal.tensor;

import io.gradwire.compress.DataType;

/**
 * Conversions between fp32 and the two 16-bit types. Narrowing rounds to even, and undoes widening
 * exactly, NaN payloads included.
 */
public final class HalfFloats {
  public static final float LARGEST_BFLOAT16 = 0x1.fep127f;

  private static final int INFINITY = 0x7f800000;

  private HalfFloats() {}

  /** The largest finite value of a type. */
  public static float largest(DataType type) {
    return switch (type) {
      case FLOAT32 -> Float.MAX_VALUE;
      case FLOAT16 -> 65_504;
      case BFLOAT16 -> LARGEST_BFLOAT16;
    };
  }

  public static float fromBfloat16(short bits) {
    return Float.intBitsToFloat(bits << 16);
  }

  public static short toBfloat16(float value) {
    int bits = Float.floatToRawIntBits(value);
    if (Float.isNaN(value)) {
      return (short) ((bits >>> 16) | ((bits & 0x7f0000) == 0 ? 0x40 : 0));
    }
    return (short) ((bits + 0x7fff + ((bits >>> 16) & 1)) >>> 16);
  }

  /** Clamps the finite values among the first {@code count} to the range of a type. */
  public static void saturate(float[] values, int count, DataType type) {
    float largest = largest(type);
    for (int i = 0; i < count && type != DataType.FLOAT32; i++) {
      if (Math.abs(values[i]) > largest && Float.isFinite(values[i])) {
        values[i] = Math.copySign(largest, values[i]);
      }
    }
  }

  public static float fromFloat16(short bits) {
    int sign = (bits & 0x8000) << 16;
    int rest = bits & 0x7fff;
    if (rest < 0x400) {
      return Float.intBitsToFloat(sign | Float.floatToRawIntBits(rest * 0x1p-24f));
    }
    int widened = rest >= 0x7c00 ? INFINITY | (rest << 13) : (rest << 13) + (112 << 23);
    return Float.intBitsToFloat(sign | widened);
  }

  public static short toFloat16(float value) {
    int bits = Float.floatToRawIntBits(value);
    int sign = (bits >>> 16) & 0x8000;
    int rest = bits & 0x7fffffff;
    float magnitude = Math.abs(value);
    if (rest > INFINITY) {
      int payload = (rest >>> 13) & 0x3ff;
      return (short) (sign | 0x7c00 | (payload == 0 ? 0x200 : payload));
    }
    if (magnitude >= 65520f) {
      return (short) (sign | 0x7c00);
    }
    if (magnitude < 0x1p-14f) {
      return (short) (sign | (int) Math.rint(magnitude * 0x1p24f));
    }
    return (short) (sign | ((rest - (112 << 23) + 0xfff + ((rest >>> 13) & 1)) >>> 13));
  }
}
