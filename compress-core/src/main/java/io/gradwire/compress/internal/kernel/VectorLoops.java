package io.gradwire.compress.internal.kernel;

import static io.gradwire.compress.internal.kernel.KernelLoops.DOT_LANES;

import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.IntVector;
import jdk.incubator.vector.VectorMask;
import jdk.incubator.vector.VectorOperators;
import jdk.incubator.vector.VectorSpecies;

/**
 * The {@link KernelLoops} on the Vector API. Only {@link VectorBackend} may call them, and it finds
 * them by method name. They use only operations that JDK 17 compiles to vector instructions, and
 * one loop per method.
 */
final class VectorLoops {
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;
  private static final int LANES = FLOATS.length();

  private static final ScalarLoops TAIL = new ScalarLoops();

  private VectorLoops() {}

  static int bits() {
    return FLOATS.vectorBitSize();
  }

  static int maxKey(float[] x, int at, int n) {
    int bound = FLOATS.loopBound(n);
    IntVector max = FloatVector.zero(FLOATS).reinterpretAsInts();
    for (int i = 0; i < bound; i += LANES) {
      max = max.max(FloatVector.fromArray(FLOATS, x, at + i).reinterpretAsInts().and(0x7fffffff));
    }
    return Math.max(max.reduceLanes(VectorOperators.MAX), TAIL.maxKey(x, at + bound, n - bound));
  }

  static void addScaled(float[] g, int gAt, float scale, float[] v, int vAt, int n) {
    int bound = FLOATS.loopBound(n);
    for (int i = 0; i < bound; i += LANES) {
      FloatVector scaled = FloatVector.fromArray(FLOATS, g, gAt + i).mul(scale);
      FloatVector.fromArray(FLOATS, v, vAt + i).add(scaled).intoArray(v, vAt + i);
    }
    TAIL.addScaled(g, gAt + bound, scale, v, vAt + bound, n - bound);
  }

  static void plain(
      float[] g, int gAt, MomentumUpdate update, float[] u, int uAt, float[] v, int vAt, int n) {
    int bound = FLOATS.loopBound(n);
    float scale = update.scale();
    float momentum = update.momentum();
    for (int i = 0; i < bound; i += LANES) {
      FloatVector scaled = FloatVector.fromArray(FLOATS, g, gAt + i).mul(scale);
      FloatVector velocity = FloatVector.fromArray(FLOATS, u, uAt + i).mul(momentum).add(scaled);
      FloatVector.fromArray(FLOATS, v, vAt + i).add(velocity).intoArray(v, vAt + i);
      velocity.blend(0f, velocity.abs().lt(Float.MIN_NORMAL)).intoArray(u, uAt + i);
    }
    TAIL.accumulate(g, gAt + bound, update, u, uAt + bound, v, vAt + bound, n - bound);
  }

  static void nesterov(
      float[] g, int gAt, MomentumUpdate update, float[] u, int uAt, float[] v, int vAt, int n) {
    int bound = FLOATS.loopBound(n);
    float scale = update.scale();
    float momentum = update.momentum();
    for (int i = 0; i < bound; i += LANES) {
      FloatVector scaled = FloatVector.fromArray(FLOATS, g, gAt + i).mul(scale);
      FloatVector velocity = FloatVector.fromArray(FLOATS, u, uAt + i).add(scaled).mul(momentum);
      FloatVector.fromArray(FLOATS, v, vAt + i).add(velocity).add(scaled).intoArray(v, vAt + i);
      velocity.blend(0f, velocity.abs().lt(Float.MIN_NORMAL)).intoArray(u, uAt + i);
    }
    TAIL.accumulate(g, gAt + bound, update, u, uAt + bound, v, vAt + bound, n - bound);
  }

  static void offer(float[] v, int at, int n, long base, TopKSelector top) {
    int bound = FLOATS.loopBound(n);
    float floor = top.floor();
    for (int i = nextAboveFloor(v, at, 0, bound, floor);
        i < bound;
        i = nextAboveFloor(v, at, i + LANES, bound, floor)) {
      // Usually one lane is above the floor, and then this takes no branch that could be
      // mispredicted.
      VectorMask<Float> above = above(v, at + i, floor);
      int first = i + above.firstTrue();
      TAIL.offer(v, at + first, i + above.lastTrue() + 1 - first, base + first, top);
    }
    TAIL.offer(v, at + bound, n - bound, base + bound, top);
  }

  /**
   * The offset of the first vector from {@code from} on with a magnitude above the floor, or the
   * end.
   */
  private static int nextAboveFloor(float[] v, int at, int from, int end, float floor) {
    for (int i = from; i < end; i += LANES) {
      if (above(v, at + i, floor).anyTrue()) {
        return i;
      }
    }
    return end;
  }

  private static VectorMask<Float> above(float[] v, int at, float floor) {
    return FloatVector.fromArray(FLOATS, v, at).abs().compare(VectorOperators.GT, floor);
  }

  static float dot(float[] x, int xAt, float[] y, int yAt, int n, float[] partial) {
    if (DOT_LANES % (2 * LANES) != 0) {
      return TAIL.dot(x, xAt, y, yAt, n, partial);
    }
    int bound = n & -DOT_LANES;
    for (int lane = 0; lane < DOT_LANES; lane += 2 * LANES) {
      twoPartials(x, xAt + lane, y, yAt + lane, bound, partial, lane);
    }
    return ScalarLoops.finishDot(x, xAt + bound, y, yAt + bound, n - bound, partial);
  }

  /** Accumulates two vectors of partial sums at once, to hide the latency of each addition. */
  private static void twoPartials(
      float[] x, int xAt, float[] y, int yAt, int n, float[] partial, int lane) {
    FloatVector low = FloatVector.zero(FLOATS);
    FloatVector high = FloatVector.zero(FLOATS);
    for (int i = 0; i < n; i += DOT_LANES) {
      low =
          low.add(
              FloatVector.fromArray(FLOATS, x, xAt + i)
                  .mul(FloatVector.fromArray(FLOATS, y, yAt + i)));
      high =
          high.add(
              FloatVector.fromArray(FLOATS, x, xAt + i + LANES)
                  .mul(FloatVector.fromArray(FLOATS, y, yAt + i + LANES)));
    }
    low.intoArray(partial, lane);
    high.intoArray(partial, lane + LANES);
  }

  static void rebase(RebaseTiles tiles, RebaseRule rule, int from, int to) {
    float[] own = tiles.own.array();
    float[] baseline = tiles.baseline.array();
    float[] shared = tiles.shared.array();
    float[] residual = tiles.residual.array();
    float[] previous = tiles.previous.array();
    float[] change = tiles.change.array();
    int ownAt = tiles.own.offset();
    int baselineAt = tiles.baseline.offset();
    int sharedAt = tiles.shared.offset();
    int residualAt = tiles.residual.offset();
    int previousAt = tiles.previous.offset();
    int changeAt = tiles.change.offset();
    float decay = rule.decay();
    float keep = rule.keep();
    float lead = rule.lead();
    float changeInResidual = tiles.changeInResidual;
    int bound = from + FLOATS.loopBound(to - from);
    for (int i = from; i < bound; i += LANES) {
      FloatVector progress =
          FloatVector.fromArray(FLOATS, baseline, baselineAt + i)
              .sub(FloatVector.fromArray(FLOATS, own, ownAt + i));
      FloatVector filtered =
          progress
              .sub(FloatVector.fromArray(FLOATS, previous, previousAt + i))
              .mul(lead)
              .add(progress);
      FloatVector scaled = FloatVector.fromArray(FLOATS, residual, residualAt + i).mul(decay);
      FloatVector decayed = scaled.blend(0f, scaled.abs().lt(Float.MIN_NORMAL));
      FloatVector.fromArray(FLOATS, shared, sharedAt + i)
          .sub(decayed.add(filtered).mul(keep))
          .intoArray(baseline, baselineAt + i);
      progress.intoArray(previous, previousAt + i);
      filtered.intoArray(change, changeAt + i);
      filtered.mul(changeInResidual).add(decayed).intoArray(residual, residualAt + i);
    }
    TAIL.rebase(tiles, rule, bound, to);
  }

  static void scale(float[] x, int xAt, float scale, float[] out, int outAt, int n) {
    int bound = FLOATS.loopBound(n);
    for (int i = 0; i < bound; i += LANES) {
      FloatVector.fromArray(FLOATS, x, xAt + i).mul(scale).intoArray(out, outAt + i);
    }
    TAIL.scale(x, xAt + bound, scale, out, outAt + bound, n - bound);
  }

  static void pair(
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
    float factor = 1 / coefficients.divisor();
    int bound = FLOATS.loopBound(n);
    for (int i = 0; i < bound; i += LANES) {
      FloatVector second = FloatVector.fromArray(FLOATS, y, yAt + i).mul(b);
      FloatVector sum = FloatVector.fromArray(FLOATS, x, xAt + i).mul(a).add(second);
      FloatVector.broadcast(FLOATS, Float.NaN)
          .blend(sum.mul(factor), sum.eq(sum))
          .intoArray(out, outAt + i);
    }
    TAIL.pair(x, xAt + bound, y, yAt + bound, coefficients, out, outAt + bound, n - bound);
  }

  static void finish(float[] x, int xAt, float divisor, float[] out, int outAt, int n) {
    int bound = FLOATS.loopBound(n);
    for (int i = 0; i < bound; i += LANES) {
      FloatVector sum = FloatVector.fromArray(FLOATS, x, xAt + i);

      FloatVector.broadcast(FLOATS, Float.NaN)
          .blend(sum.div(divisor), sum.eq(sum))
          .intoArray(out, outAt + i);
    }
    TAIL.finish(x, xAt + bound, divisor, out, outAt + bound, n - bound);
  }
}
