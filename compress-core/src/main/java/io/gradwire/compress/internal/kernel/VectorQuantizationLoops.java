package io.gradwire.compress.internal.kernel;

import static io.gradwire.compress.internal.kernel.QuantizationLoops.DITHER_BITS;
import static io.gradwire.compress.internal.kernel.QuantizationLoops.ROUNDER;
import static io.gradwire.compress.internal.kernel.QuantizationLoops.ROUNDER_BITS;
import static jdk.incubator.vector.VectorOperators.ASHR;
import static jdk.incubator.vector.VectorOperators.LSHL;
import static jdk.incubator.vector.VectorOperators.LSHR;

import jdk.incubator.vector.ByteVector;
import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.IntVector;
import jdk.incubator.vector.ShortVector;
import jdk.incubator.vector.VectorOperators;
import jdk.incubator.vector.VectorShape;
import jdk.incubator.vector.VectorSpecies;

/**
 * The {@link QuantizationLoops} on the Vector API. Only {@link VectorBackend} may call them, and it
 * finds them by method name. They need 8 lanes or more, since the shortest byte vector has 8.
 */
final class VectorQuantizationLoops {
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;
  private static final VectorSpecies<Integer> INTS = FLOATS.withLanes(int.class);
  private static final int LANES = FLOATS.length();
  private static final VectorSpecies<Byte> LEVELS =
      VectorSpecies.of(byte.class, VectorShape.forBitSize(LANES * Byte.SIZE));
  private static final VectorSpecies<Short> HALVES =
      VectorSpecies.of(short.class, VectorShape.forBitSize(LANES * Short.SIZE));
  private static final VectorSpecies<Byte> HALF_BYTES = HALVES.withLanes(byte.class);

  private static final int MAGNITUDE = 0x7fffffff;
  private static final int EXPONENT = 0x7f800000;
  private static final int LARGEST_BF16 = 0x7f7f0000;
  private static final int LARGEST_FP16 = 0x477fe000;
  private static final int MIN_NORMAL_FP16 = 0x38800000;

  /** How many more bits the mantissa has in fp32 than in fp16. */
  private static final int EXTRA_MANTISSA_BITS = 13;

  private static final ScalarQuantizationLoops TAIL = new ScalarQuantizationLoops();

  private VectorQuantizationLoops() {}

  static int addAndMeasure(float[] x, int xAt, float scale, float[] v, int vAt, int n) {
    int bound = FLOATS.loopBound(n);
    IntVector max = IntVector.zero(INTS);
    for (int i = 0; i < bound; i += LANES) {
      FloatVector scaled = FloatVector.fromArray(FLOATS, x, xAt + i).mul(scale);
      FloatVector sum = FloatVector.fromArray(FLOATS, v, vAt + i).add(scaled);
      sum.intoArray(v, vAt + i);
      max = max.max(sum.reinterpretAsInts().and(MAGNITUDE));
    }
    return Math.max(
        max.reduceLanes(VectorOperators.MAX),
        TAIL.addAndMeasure(x, xAt + bound, scale, v, vAt + bound, n - bound));
  }

  static int maxBits(float[] v, int at, int n, int flip) {
    int bound = FLOATS.loopBound(n);
    IntVector max = IntVector.zero(INTS);
    for (int i = 0; i < bound; i += LANES) {
      max = max.max(bits(v, at + i).lanewise(VectorOperators.XOR, flip));
    }
    return Math.max(
        max.reduceLanes(VectorOperators.MAX), TAIL.maxBits(v, at + bound, n - bound, flip));
  }

  private static IntVector bits(float[] v, int at) {
    return FloatVector.fromArray(FLOATS, v, at).reinterpretAsInts();
  }

  static int sumOfRounded(float[] v, int at, int n, float factor) {
    int bound = FLOATS.loopBound(n);
    IntVector sum = IntVector.zero(INTS);
    for (int i = 0; i < bound; i += LANES) {
      FloatVector scaled = FloatVector.fromArray(FLOATS, v, at + i).abs().mul(factor);
      sum = sum.add(scaled.add(ROUNDER).reinterpretAsInts().sub(ROUNDER_BITS));
    }
    return sum.reduceLanes(VectorOperators.ADD)
        + TAIL.sumOfRounded(v, at + bound, n - bound, factor);
  }

  static void round(
      float[] v, int at, int n, float factor, Quantizer.Format format, byte[] levels, int to) {
    int bound = FLOATS.loopBound(n);
    int lowest = ROUNDER_BITS + format.lowest;
    int highest = ROUNDER_BITS + format.highest;
    for (int i = 0; i < bound; i += LANES) {
      FloatVector rounded = FloatVector.fromArray(FLOATS, v, at + i).mul(factor).add(ROUNDER);
      IntVector clamped = rounded.reinterpretAsInts().max(lowest).min(highest);
      ((ByteVector) clamped.convertShape(VectorOperators.I2B, LEVELS, 0)).intoArray(levels, to + i);
    }
    TAIL.round(v, at + bound, n - bound, factor, format, levels, to + bound);
  }

  static void roundDithered(
      float[] v,
      int at,
      int n,
      float factor,
      byte[] noise,
      Quantizer.Format format,
      byte[] levels,
      int to) {
    int bound = FLOATS.loopBound(n);
    int lowest = ROUNDER_BITS + format.lowest;
    int highest = ROUNDER_BITS + format.highest;
    for (int i = 0; i < bound; i += LANES) {
      IntVector bits = halves(noise, i).and(0xffff).lanewise(LSHL, 7).or(DITHER_BITS);
      FloatVector dither = bits.reinterpretAsFloats().add(-1.5f);
      FloatVector moved = FloatVector.fromArray(FLOATS, v, at + i).mul(factor).add(dither);
      IntVector clamped = moved.add(ROUNDER).reinterpretAsInts().max(lowest).min(highest);
      ((ByteVector) clamped.convertShape(VectorOperators.I2B, LEVELS, 0)).intoArray(levels, to + i);
    }
    ScalarQuantizationLoops.roundDithered(v, at, bound, n, factor, noise, format, levels, to);
  }

  static void roundAndSubtract(
      float[] v, int at, int n, float step, Quantizer.Format format, byte[] levels, int to) {
    int bound = FLOATS.loopBound(n);
    float factor = 1 / step;
    int lowest = ROUNDER_BITS + format.lowest;
    int highest = ROUNDER_BITS + format.highest;
    for (int i = 0; i < bound; i += LANES) {
      FloatVector values = FloatVector.fromArray(FLOATS, v, at + i);
      IntVector clamped =
          values.mul(factor).add(ROUNDER).reinterpretAsInts().max(lowest).min(highest);
      ((ByteVector) clamped.convertShape(VectorOperators.I2B, LEVELS, 0)).intoArray(levels, to + i);
      values.sub(clamped.reinterpretAsFloats().sub(ROUNDER).mul(step)).intoArray(v, at + i);
    }
    if (bound < n) {
      TAIL.roundAndSubtract(v, at + bound, n - bound, step, format, levels, to + bound);
    }
  }

  static void signs(float[] v, int at, int n, byte[] levels, int to) {
    int bound = FLOATS.loopBound(n);
    for (int i = 0; i < bound; i += LANES) {
      IntVector bits = FloatVector.fromArray(FLOATS, v, at + i).add(0f).reinterpretAsInts();
      IntVector signs = bits.lanewise(ASHR, 31).or(1);
      ((ByteVector) signs.convertShape(VectorOperators.I2B, LEVELS, 0)).intoArray(levels, to + i);
    }
    TAIL.signs(v, at + bound, n - bound, levels, to + bound);
  }

  static void addLevels(
      byte[] levels, int from, float step, float coefficient, float[] out, int at, int n) {
    int bound = FLOATS.loopBound(n);
    for (int i = 0; i < bound; i += LANES) {
      ByteVector bytes = ByteVector.fromArray(LEVELS, levels, from + i);
      FloatVector values = (FloatVector) bytes.convertShape(VectorOperators.B2F, FLOATS, 0);
      FloatVector.fromArray(FLOATS, out, at + i)
          .add(values.mul(step).mul(coefficient))
          .intoArray(out, at + i);
    }
    TAIL.addLevels(levels, from + bound, step, coefficient, out, at + bound, n - bound);
  }

  static void roundAbove(
      float[] v, int at, int n, float minimum, float factor, int highest, byte[] fields) {
    int bound = FLOATS.loopBound(n);
    for (int i = 0; i < bound; i += LANES) {
      FloatVector rounded =
          FloatVector.fromArray(FLOATS, v, at + i).sub(minimum).mul(factor).add(ROUNDER);
      IntVector clamped = rounded.reinterpretAsInts().max(ROUNDER_BITS).min(ROUNDER_BITS + highest);
      ((ByteVector) clamped.convertShape(VectorOperators.I2B, LEVELS, 0)).intoArray(fields, i);
    }
    ScalarQuantizationLoops.roundAbove(v, at, bound, n, minimum, factor, highest, fields);
  }

  /** The conversion is signed, so subtract 128 from each field before it and add 128 afterwards. */
  static void addFields(byte[] fields, float minimum, float step, float[] out, int at, int n) {
    int bound = FLOATS.loopBound(n);
    for (int i = 0; i < bound; i += LANES) {
      ByteVector lowered = ByteVector.fromArray(LEVELS, fields, i).add(Byte.MIN_VALUE);
      FloatVector values = (FloatVector) lowered.convertShape(VectorOperators.B2F, FLOATS, 0);
      FloatVector.fromArray(FLOATS, out, at + i)
          .add(values.add(128).mul(step).add(minimum))
          .intoArray(out, at + i);
    }
    ScalarQuantizationLoops.addFields(fields, minimum, step, out, at, bound, n);
  }

  /**
   * Converts the tail with scalar code, or everything if a value exceeds the format's finite range,
   * where the vector loops are wrong.
   */
  private static void narrowRest(
      float[] v, int at, int n, int largest, boolean bfloat16, short[] out) {
    boolean inRange = largest <= (bfloat16 ? LARGEST_BF16 : LARGEST_FP16);
    ScalarQuantizationLoops.narrow(v, at, inRange ? FLOATS.loopBound(n) : 0, n, bfloat16, out);
  }

  static void toBfloat16(float[] v, int at, int n, short[] out) {
    int bound = FLOATS.loopBound(n);
    IntVector max = IntVector.zero(INTS);
    for (int i = 0; i < bound; i += LANES) {
      IntVector bits = bits(v, at + i);
      max = max.max(bits.and(MAGNITUDE));
      IntVector halves = bits.add(bits.lanewise(LSHR, 16).and(1)).add(0x7fff).lanewise(LSHR, 16);
      ((ShortVector) halves.convertShape(VectorOperators.I2S, HALVES, 0)).intoArray(out, i);
    }
    narrowRest(v, at, n, max.reduceLanes(VectorOperators.MAX), true, out);
  }

  /** Adding 2^13 times an element's power of two rounds it to fp16's mantissa, subnormal or not. */
  static void toFloat16(float[] v, int at, int n, short[] out) {
    int bound = FLOATS.loopBound(n);
    IntVector max = IntVector.zero(INTS);
    for (int i = 0; i < bound; i += LANES) {
      IntVector bits = bits(v, at + i);
      IntVector magnitude = bits.and(MAGNITUDE);
      max = max.max(magnitude);
      IntVector power = magnitude.and(EXPONENT).max(MIN_NORMAL_FP16);
      FloatVector rounder = power.add(EXTRA_MANTISSA_BITS << 23).reinterpretAsFloats();
      IntVector mantissa =
          magnitude.reinterpretAsFloats().add(rounder).reinterpretAsInts().and(0xfff);
      IntVector halves =
          mantissa
              .add(power.sub(MIN_NORMAL_FP16).lanewise(LSHR, EXTRA_MANTISSA_BITS))
              .or(bits.lanewise(LSHR, 16).and(0x8000));
      ((ShortVector) halves.convertShape(VectorOperators.I2S, HALVES, 0)).intoArray(out, i);
    }
    narrowRest(v, at, n, max.reduceLanes(VectorOperators.MAX), false, out);
  }

  private static IntVector halves(byte[] halves, int index) {
    ShortVector shorts =
        ByteVector.fromArray(HALF_BYTES, halves, Short.BYTES * index).reinterpretAsShorts();
    return (IntVector) shorts.convertShape(VectorOperators.S2I, INTS, 0);
  }

  static void addBfloat16(byte[] halves, float coefficient, float[] out, int at, int n) {
    int bound = FLOATS.loopBound(n);
    for (int i = 0; i < bound; i += LANES) {
      FloatVector values = halves(halves, i).lanewise(LSHL, 16).reinterpretAsFloats();
      FloatVector.fromArray(FLOATS, out, at + i)
          .add(values.mul(coefficient))
          .intoArray(out, at + i);
    }
    ScalarQuantizationLoops.addHalves(halves, true, coefficient, out, at, bound, n);
  }

  /**
   * A subnormal's true value is 2f - 2^-14, where f reads it as a normal number. That is less than
   * f only for subnormals, so the minimum picks the right one.
   */
  static void addFloat16(byte[] halves, float coefficient, float[] out, int at, int n) {
    int bound = FLOATS.loopBound(n);
    for (int i = 0; i < bound; i += LANES) {
      IntVector half = halves(halves, i);
      IntVector magnitude = half.and(0x7fff).lanewise(LSHL, EXTRA_MANTISSA_BITS);
      IntVector normal = magnitude.add(112 << 23);
      FloatVector subnormal = magnitude.add(113 << 23).reinterpretAsFloats().add(-0x1p-14f);
      IntVector infinite = magnitude.add(0x70800000).lanewise(ASHR, 31).and(EXPONENT);
      FloatVector values =
          normal
              .min(subnormal.reinterpretAsInts())
              .or(infinite)
              .or(half.and(~MAGNITUDE))
              .reinterpretAsFloats();
      FloatVector.fromArray(FLOATS, out, at + i)
          .add(values.mul(coefficient))
          .intoArray(out, at + i);
    }
    ScalarQuantizationLoops.addHalves(halves, false, coefficient, out, at, bound, n);
  }
}
