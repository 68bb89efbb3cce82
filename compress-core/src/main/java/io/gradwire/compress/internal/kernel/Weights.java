package io.gradwire.compress.internal.kernel;

import java.util.Arrays;

/** The factors of a weighted sum: each term times its coefficient, then all over one divisor. */
public final class Weights {
  private final float[] coefficients;
  private final float divisor;

  private Weights(float[] coefficients, float divisor) {
    this.coefficients = coefficients;
    this.divisor = divisor;
  }

  /** The plain sum of {@code count} terms, over {@code divisor}. */
  public static Weights sum(int count, float divisor) {
    float[] ones = new float[count];
    Arrays.fill(ones, 1);
    return new Weights(ones, divisor);
  }

  /** One term, times {@code scale}. */
  public static Weights times(float scale) {
    return new Weights(new float[] {scale}, 1);
  }

  /** The first of two terms plus {@code scale} times the second. */
  public static Weights firstPlus(float scale) {
    return new Weights(new float[] {1, scale}, 1);
  }

  /** The plain mean of {@code count} terms, which cannot overflow on the way. */
  public static Weights mean(int count) {
    double[] ones = new double[count];
    Arrays.fill(ones, 1);
    return mean(ones, count);
  }

  /**
   * The sum of weight times term, over {@code total}. Both sides are scaled by the power of two
   * that brings the total to at most 1: that rounds nothing, and finite terms cannot overflow.
   */
  public static Weights mean(double[] weights, double total) {
    boolean equal = Arrays.stream(weights).allMatch(weight -> weight == weights[0]);
    double unit = equal && weights.length > 0 ? weights[0] : 1;
    // Rounded first, so that three weights of 0.1 make a total of exactly 3.
    double units = equal ? (float) (total / unit) : total;
    int shift = -Math.getExponent(Math.nextDown(units)) - 1;
    float[] coefficients = new float[weights.length];
    for (int i = 0; i < weights.length; i++) {
      coefficients[i] = (float) Math.scalb(weights[i] / unit, shift);
    }
    return new Weights(coefficients, (float) Math.scalb(units, shift));
  }

  /** The weights of {@code factor} times this sum. */
  public Weights scaledBy(float factor) {
    return new Weights(coefficients, divisor / factor);
  }

  /**
   * One step of this sum, taken a term at a time with the same bits: the factors of the first term
   * alone, or of the sum so far and a later term.
   */
  public Weights stage(int term) {
    float last = term == coefficients.length - 1 ? divisor : 1;
    return new Weights(
        term == 0 ? new float[] {coefficients[0]} : new float[] {1, coefficients[term]}, last);
  }

  /** Whether there are two terms over a power of two, by which multiplying can replace dividing. */
  boolean isPair() {
    int exponent = Math.getExponent(divisor);
    return coefficients.length == 2
        && Math.abs(exponent) < Float.MAX_EXPONENT
        && divisor == Math.scalb(1f, exponent);
  }

  public float coefficient(int term) {
    return coefficients[term];
  }

  public float divisor() {
    return divisor;
  }
}
