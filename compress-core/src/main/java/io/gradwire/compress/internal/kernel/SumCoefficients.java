package io.gradwire.compress.internal.kernel;

import java.util.Arrays;

/**
 * The coefficients of a weighted sum: each addend is multiplied by its coefficient, and the total
 * is divided by one divisor. Immutable.
 */
public final class SumCoefficients {
  private final float[] coefficients;
  private final float divisor;

  private SumCoefficients(float[] coefficients, float divisor) {
    this.coefficients = coefficients;
    this.divisor = divisor;
  }

  /** The sum of {@code count} addends, divided by {@code divisor}. */
  public static SumCoefficients sum(int count, float divisor) {
    float[] ones = new float[count];
    Arrays.fill(ones, 1);
    return new SumCoefficients(ones, divisor);
  }

  /** A sum with these coefficients. */
  public static SumCoefficients of(float... coefficients) {
    return new SumCoefficients(coefficients.clone(), 1);
  }

  /** One addend, times {@code scale}. */
  public static SumCoefficients times(float scale) {
    return new SumCoefficients(new float[] {scale}, 1);
  }

  /** The first of two addends plus {@code scale} times the second. */
  public static SumCoefficients firstPlus(float scale) {
    return new SumCoefficients(new float[] {1, scale}, 1);
  }

  /** The unweighted mean of {@code count} addends, with no intermediate overflow. */
  public static SumCoefficients mean(int count) {
    double[] ones = new double[count];
    Arrays.fill(ones, 1);
    return mean(ones, count);
  }

  /**
   * The weighted sum of the addends, divided by {@code total}. The weights and the total are scaled
   * by the power of two that brings the total to at most 1, which is exact and keeps finite addends
   * from overflowing.
   */
  public static SumCoefficients mean(double[] weights, double total) {
    boolean equal = Arrays.stream(weights).allMatch(weight -> weight == weights[0]);
    double unit = equal && weights.length > 0 ? weights[0] : 1;
    // Rounded first, so that three weights of 0.1 make a total of exactly 3.
    double units = equal ? (float) (total / unit) : total;
    int shift = -Math.getExponent(Math.nextDown(units)) - 1;
    float[] coefficients = new float[weights.length];
    for (int i = 0; i < weights.length; i++) {
      coefficients[i] = (float) Math.scalb(weights[i] / unit, shift);
    }
    return new SumCoefficients(coefficients, (float) Math.scalb(units, shift));
  }

  /** The coefficients of {@code factor} times this sum. */
  public SumCoefficients scaledBy(float factor) {
    return new SumCoefficients(coefficients, divisor / factor);
  }

  /**
   * The coefficients for computing this sum one addend at a time, with the same bits: for the first
   * addend alone, or for the running sum and a later addend.
   */
  public SumCoefficients incrementalStep(int addend) {
    float last = addend == coefficients.length - 1 ? divisor : 1;
    return new SumCoefficients(
        addend == 0 ? new float[] {coefficients[0]} : new float[] {1, coefficients[addend]}, last);
  }

  /**
   * Whether there are two addends and the divisor is a power of two, so that a multiplication can
   * replace the division.
   */
  boolean isPair() {
    int exponent = Math.getExponent(divisor);
    return coefficients.length == 2
        && Math.abs(exponent) < Float.MAX_EXPONENT
        && divisor == Math.scalb(1f, exponent);
  }

  public float coefficient(int addend) {
    return coefficients[addend];
  }

  public float divisor() {
    return divisor;
  }
}
