package io.gradwire.compress.internal.kernel;

/**
 * The inner loops of the quantization kernels; {@link KernelLoops} has those of the other kernels.
 * A level is a signed byte, and a field an unsigned one. {@link ScalarQuantizationLoops} defines
 * the results.
 */
interface QuantizationLoops {
  /**
   * Adding this to a float below 2^22 rounds it to the nearest integer, ties to even, and leaves
   * that integer in the low bits.
   */
  float ROUNDER = 0x1.8p23f;

  int ROUNDER_BITS = 0x4b400000;

  /** With a 16-bit k above its lowest 7 bits, this is the float 1 + (k + 1/2) / 2^16. */
  int DITHER_BITS = 0x3f800040;

  /** {@code v += scale * x}. Returns the largest {@link SparseVector#magnitudeKey} in v. */
  int addAndMeasure(float[] x, int xAt, float scale, float[] v, int vAt, int n);

  /** The largest of 0 and the elements' bits, each XORed with {@code flip}, as signed numbers. */
  int maxBits(float[] v, int at, int n, int flip);

  /** The sum of {@code rint(|v| * factor)}. An integer sum is the same in any order. */
  int sumOfRounded(float[] v, int at, int n, float factor);

  /** {@code levels = rint(v * factor)}, clamped to the format's range. */
  void round(
      float[] v, int at, int n, float factor, Quantizer.Format format, byte[] levels, int to);

  /** Rounds {@code v * (1 / step)} as {@link #round} does, and then {@code v -= levels * step}. */
  void roundAndSubtract(
      float[] v, int at, int n, float step, Quantizer.Format format, byte[] levels, int to);

  /**
   * {@code levels = rint(v * factor + (k + 1/2) / 2^16 - 1/2)}, held to the format's range. Each
   * element's k is 16 bits of the noise, unsigned and little-endian.
   */
  void roundDithered(
      float[] v,
      int at,
      int n,
      float factor,
      byte[] noise,
      Quantizer.Format format,
      byte[] levels,
      int to);

  /** {@code levels = v < 0 ? -1 : 1}. */
  void signs(float[] v, int at, int n, byte[] levels, int to);

  /** {@code out += coefficient * (levels * step)}. */
  void addLevels(
      byte[] levels, int from, float step, float coefficient, float[] out, int at, int n);

  /** {@code fields = rint((v - minimum) * factor)}, unsigned and clamped to {@code highest}. */
  void roundAbove(
      float[] v, int at, int n, float minimum, float factor, int highest, byte[] fields);

  /** {@code out += minimum + fields * step}. */
  void addFields(byte[] fields, float minimum, float step, float[] out, int at, int n);

  /**
   * Rounds to bf16 if {@code bfloat16}, else to fp16. Values that are too large become infinite.
   */
  void narrow(float[] v, int at, int n, boolean bfloat16, short[] out);

  /** {@code out += coefficient * halves}. */
  void addHalves(byte[] halves, boolean bfloat16, float coefficient, float[] out, int at, int n);
}
