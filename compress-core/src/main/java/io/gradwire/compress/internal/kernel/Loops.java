package io.gradwire.compress.internal.kernel;

/**
 * The inner loops of the CPU kernels, over {@code n} elements of arrays from their offsets on.
 * {@link ScalarLoops} defines the results; no loop may fuse a multiply with an add.
 */
interface Loops {
  /** The partial sums of a dot product, which fix its order at any vector width. */
  int DOT_LANES = 32;

  /** Says which form this is, for reports. */
  String name();

  CodeLoops codes();

  /** The largest {@link Selection#key}. */
  int maxKey(float[] x, int at, int n);

  /** {@code v += scale * g}. */
  void addScaled(float[] g, int gAt, float scale, float[] v, int vAt, int n);

  /**
   * Runs the recurrence. A subnormal u is stored as zero: rounding would hold it above zero for
   * ever, and some processors are a hundred times slower on it.
   */
  void accumulate(
      float[] g, int gAt, Recurrence recurrence, float[] u, int uAt, float[] v, int vAt, int n);

  /** Offers at least the elements above its floor to {@code top}, indexed from {@code base}. */
  void offer(float[] v, int at, int n, long base, TopK top);

  /**
   * The dot product. Element i goes to partial sum i mod {@link #DOT_LANES}, and those are added
   * pairwise.
   *
   * @param partial room for the partial sums
   */
  float dot(float[] x, int xAt, float[] y, int yAt, int n, float[] partial);

  /**
   * {@code change = last - own}, and then {@code last = shared - keep * (residual + change)}, from
   * one element to another.
   */
  void rebase(CpuRebasing.Tiles tiles, float keep, int from, int to);

  /** {@code out = scale * x}. */
  void scale(float[] x, int xAt, float scale, float[] out, int outAt, int n);

  /**
   * {@code out = (a * x + b * y) / divisor} for a {@linkplain Weights#isPair pair} of weights, with
   * NaN as in {@link #finish}. The result may go over either term.
   */
  void pair(float[] x, int xAt, float[] y, int yAt, Weights weights, float[] out, int outAt, int n);

  /** {@code out = max(out, x)} or the minimum, as {@link Math#max(float, float)} defines them. */
  void extreme(float[] x, int xAt, boolean largest, float[] out, int n);

  /**
   * {@code out = x / divisor}, with every NaN made {@link Float#NaN}: which operand's payload an
   * addition keeps depends on how it was compiled.
   */
  void finish(float[] x, int xAt, float divisor, float[] out, int outAt, int n);
}
