package io.gradwire.compress.internal.kernel;

import java.util.Arrays;

/** The scalar kernel loops, which define the results for every backend. */
final class ScalarLoops implements KernelLoops {
  @Override
  public String name() {
    return "scalar";
  }

  @Override
  public QuantizationLoops quantizationLoops() {
    return new ScalarQuantizationLoops();
  }

  @Override
  public int maxKey(float[] x, int at, int n) {
    int max = 0;
    for (int i = 0; i < n; i++) {
      max = Math.max(max, SparseVector.magnitudeKey(x[at + i]));
    }
    return max;
  }

  @Override
  public void addScaled(float[] g, int gAt, float scale, float[] v, int vAt, int n) {
    for (int i = 0; i < n; i++) {
      v[vAt + i] += scale * g[gAt + i];
    }
  }

  @Override
  public void accumulate(
      float[] g, int gAt, MomentumUpdate update, float[] u, int uAt, float[] v, int vAt, int n) {
    for (int i = 0; i < n; i++) {
      float scaled = update.scale() * g[gAt + i];
      float velocity = update.velocity(u[uAt + i], scaled);
      v[vAt + i] = update.residual(v[vAt + i], velocity, scaled);
      u[uAt + i] = Math.abs(velocity) < Float.MIN_NORMAL ? 0 : velocity;
    }
  }

  @Override
  public void offer(float[] v, int at, int n, long base, TopKSelector top) {
    for (int i = 0; i < n; i++) {
      top.offer(base + i, v[at + i]);
    }
  }

  @Override
  public float dot(float[] x, int xAt, float[] y, int yAt, int n, float[] partial) {
    Arrays.fill(partial, 0);
    return finishDot(x, xAt, y, yAt, n, partial);
  }

  /** Continues a dot product from the given partial sums, and adds them up. */
  static float finishDot(float[] x, int xAt, float[] y, int yAt, int n, float[] partial) {
    for (int i = 0; i < n; i++) {
      partial[i & (DOT_LANES - 1)] += x[xAt + i] * y[yAt + i];
    }
    return sumEight(partial, 0)
        + sumEight(partial, 8)
        + (sumEight(partial, 16) + sumEight(partial, 24));
  }

  private static float sumEight(float[] x, int at) {
    return x[at]
        + x[at + 1]
        + (x[at + 2] + x[at + 3])
        + (x[at + 4] + x[at + 5] + (x[at + 6] + x[at + 7]));
  }

  /** Clamps magnitudes to a limit, and replaces NaN by zero. */
  static void clamp(float[] x, int at, int n, float limit) {
    for (int i = at; i < at + n; i++) {
      if (!(Math.abs(x[i]) <= limit)) {
        x[i] = Float.isNaN(x[i]) ? 0 : Math.copySign(limit, x[i]);
      }
    }
  }

  @Override
  public void rebase(RebaseTiles tiles, RebaseRule rule, int from, int to) {
    float[] own = tiles.own.array();
    float[] baseline = tiles.baseline.array();
    float[] shared = tiles.shared.array();
    float[] residual = tiles.residual.array();
    float[] previous = tiles.previous.array();
    float[] change = tiles.change.array();
    for (int i = from; i < to; i++) {
      float progress = baseline[tiles.baseline.offset() + i] - own[tiles.own.offset() + i];
      float filtered = progress + rule.lead() * (progress - previous[tiles.previous.offset() + i]);
      float decayed = rule.decay() * residual[tiles.residual.offset() + i];
      decayed = Math.abs(decayed) < Float.MIN_NORMAL ? 0 : decayed;
      previous[tiles.previous.offset() + i] = progress;
      change[tiles.change.offset() + i] = filtered;
      residual[tiles.residual.offset() + i] = decayed + tiles.changeInResidual * filtered;
      baseline[tiles.baseline.offset() + i] =
          shared[tiles.shared.offset() + i] - rule.keep() * (decayed + filtered);
    }
  }

  @Override
  public void scale(float[] x, int xAt, float scale, float[] out, int outAt, int n) {
    for (int i = 0; i < n; i++) {
      out[outAt + i] = scale * x[xAt + i];
    }
  }

  @Override
  public void pair(
      float[] x,
      int xAt,
      float[] y,
      int yAt,
      SumCoefficients coefficients,
      float[] out,
      int outAt,
      int n) {
    float a = coefficients.coefficient(0);
    float b = coefficients.coefficient(1);
    for (int i = 0; i < n; i++) {
      float sum = a * x[xAt + i] + b * y[yAt + i];
      out[outAt + i] = Float.isNaN(sum) ? Float.NaN : sum / coefficients.divisor();
    }
  }

  @Override
  public void maxOrMin(float[] x, int xAt, boolean largest, float[] out, int n) {
    for (int i = 0; i < n; i++) {
      out[i] = largest ? Math.max(out[i], x[xAt + i]) : Math.min(out[i], x[xAt + i]);
    }
  }

  @Override
  public void finish(float[] x, int xAt, float divisor, float[] out, int outAt, int n) {
    for (int i = 0; i < n; i++) {
      out[outAt + i] = Float.isNaN(x[xAt + i]) ? Float.NaN : x[xAt + i] / divisor;
    }
  }
}
