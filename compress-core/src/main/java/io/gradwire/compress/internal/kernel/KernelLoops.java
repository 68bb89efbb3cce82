package io.gradwire.compress.internal.kernel;

/**
 * The inner loops of the CPU kernels, over {@code n} elements of arrays from their offsets on.
 * {@link ScalarLoops} defines the results; no loop may fuse a multiply with an add.
 */
interface KernelLoops {
  /**
   * The number of partial sums in a dot product. It fixes the order of addition for any vector
   * width.
   */
  int DOT_LANES = 32;

  /** The backend's name, for reports. */
  String name();

  QuantizationLoops quantizationLoops();

  /** The largest {@link SparseVector#magnitudeKey}. */
  int maxKey(float[] x, int at, int n);

  /** {@code v += scale * g}. */
  void addScaled(float[] g, int gAt, float scale, float[] v, int vAt, int n);

  /**
   * Applies the momentum update. A subnormal u is stored as zero, because rounding would keep it
   * above zero forever, and some processors are a hundred times slower on subnormals.
   */
  void accumulate(
      float[] g, int gAt, MomentumUpdate update, float[] u, int uAt, float[] v, int vAt, int n);

  /**
   * Offers to {@code top} at least the elements above its floor, with indexes counted from {@code
   * base}.
   */
  void offer(float[] v, int at, int n, long base, TopKSelector top);

  /**
   * The dot product. Element i goes to partial sum i mod {@link #DOT_LANES}, and those are added
   * pairwise.
   *
   * @param partial room for the partial sums
   */
  float dot(float[] x, int xAt, float[] y, int yAt, int n, float[] partial);

  /**
   * {@link Kernels#rebase} for the tile elements in {@code [from, to)}. It leaves {@code own}
   * alone.
   */
  void rebase(RebaseTiles tiles, RebaseRule rule, int from, int to);

  /** {@code out = scale * x}. */
  void scale(float[] x, int xAt, float scale, float[] out, int outAt, int n);

  /**
   * {@code out = (a * x + b * y) / divisor} for a {@linkplain SumCoefficients#isPair pair} of
   * coefficients, with NaN as in {@link #finish}. The output may be either input.
   */
  void pair(
      float[] x,
      int xAt,
      float[] y,
      int yAt,
      SumCoefficients coefficients,
      float[] out,
      int outAt,
      int n);

  /** {@code out = max(out, x)} or the minimum, as {@link Math#max(float, float)} defines them. */
  void maxOrMin(float[] x, int xAt, boolean largest, float[] out, int n);

  /**
   * {@code out = x / divisor}, with every NaN made {@link Float#NaN}: which operand's payload an
   * addition keeps depends on how it was compiled.
   */
  void finish(float[] x, int xAt, float divisor, float[] out, int outAt, int n);
}
