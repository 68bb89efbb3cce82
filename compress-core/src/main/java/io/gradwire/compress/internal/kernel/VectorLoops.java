package io.gradwire.compress.internal.kernel;

import static io.gradwire.compress.internal.kernel.Loops.DOT_LANES;

import jdk.incubator.vector.FloatVector;
import jdk.incubator.vector.IntVector;
import jdk.incubator.vector.VectorMask;
import jdk.incubator.vector.VectorOperators;
import jdk.incubator.vector.VectorSpecies;

/** The {@link Loops} on the Vector API. Only {@link VectorForm} may call them, and it finds them by method name. They use only operations that JDK 17 compiles to vector instructions, and one loop per method. */
final class VectorLoops {
  private static final VectorSpecies<Float> FLOATS = FloatVector.SPECIES_PREFERRED;
  private static final int LANES = FLOATS.length();

  private static final ScalarLoops TAIL = new ScalarLoops();

  private VectorLoops() {}

  static int bits() {
    return FLOATS.vectorBitSize();
  }

  static int maxKey(float[] x, int at, int n) {
    int whole = FLOATS.loopBound(n);
    IntVector max = FloatVector.zero(FLOATS).reinterpretAsInts();
    for (int i = 0; i < whole; i += LANES) {
      max = max.max(FloatVector.fromArray(FLOATS, x, at + i).reinterpretAsInts().and(0x7fffffff));
    }
    return Math.max(max.reduceLanes(VectorOperators.MAX), TAIL.maxKey(x, at + whole, n - whole));
  }

  static void addScaled(float[] g, int gAt, float scale, float[] v, int vAt, int n) {
    int whole = FLOATS.loopBound(n);
    for (int i = 0; i < whole; i += LANES) {
      FloatVector scaled = FloatVector.fromArray(FLOATS, g, gAt + i).mul(scale);
      FloatVector.fromArray(FLOATS, v, vAt + i).add(scaled).intoArray(v, vAt + i);
    }
    TAIL.addScaled(g, gAt + whole, scale, v, vAt + whole, n - whole);
  }

  static void plain(
      float[] g, int gAt, Recurrence recurrence, float[] u, int uAt, float[] v, int vAt, int n) {
    int whole = FLOATS.loopBound(n);
    float scale = recurrence.scale();
    float momentum = recurrence.momentum();
    for (int i = 0; i < whole; i += LANES) {
      FloatVector scaled = FloatVector.fromArray(FLOATS, g, gAt + i).mul(scale);
      FloatVector velocity = FloatVector.fromArray(FLOATS, u, uAt + i).mul(momentum).add(scaled);
      FloatVector.fromArray(FLOATS, v, vAt + i).add(velocity).intoArray(v, vAt + i);
      velocity.blend(0f, velocity.abs().lt(Float.MIN_NORMAL)).intoArray(u, uAt + i);
    }
    TAIL.accumulate(g, gAt + whole, recurrence, u, uAt + whole, v, vAt + whole, n - whole);
  }

  static void nesterov(
      float[] g, int gAt, Recurrence recurrence, float[] u, int uAt, float[] v, int vAt, int n) {
    int whole = FLOATS.loopBound(n);
    float scale = recurrence.scale();
    float momentum = recurrence.momentum();
    for (int i = 0; i < whole; i += LANES) {
      FloatVector scaled = FloatVector.fromArray(FLOATS, g, gAt + i).mul(scale);
      FloatVector velocity = FloatVector.fromArray(FLOATS, u, uAt + i).add(scaled).mul(momentum);
      FloatVector.fromArray(FLOATS, v, vAt + i).add(velocity).add(scaled).intoArray(v, vAt + i);
      velocity.blend(0f, velocity.abs().lt(Float.MIN_NORMAL)).intoArray(u, uAt + i);
    }
    TAIL.accumulate(g, gAt + whole, recurrence, u, uAt + whole, v, vAt + whole, n - whole);
  }

  static void offer(float[] v, int at, int n, long base, TopK top) {
    int whole = FLOATS.loopBound(n);
    float floor = top.floor();
    for (int i = skip(v, at, 0, whole, floor);
        i < whole;
        i = skip(v, at, i + LANES, whole, floor)) {
      // Usually one lane is above the floor, and then this takes no branch that could be
      // mispredicted.
      VectorMask<Float> above = above(v, at + i, floor);
      int first = i + above.firstTrue();
      TAIL.offer(v, at + first, i + above.lastTrue() + 1 - first, base + first, top);
    }
    TAIL.offer(v, at + whole, n - whole, base + whole, top);
  }

  /** The offset of the first vector from {@code from} on with a magnitude above the floor, or the end. */
  private static int skip(float[] v, int at, int from, int end, float floor) {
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
    int whole = n & -DOT_LANES;
    for (int lane = 0; lane < DOT_LANES; lane += 2 * LANES) {
      twoPartials(x, xAt + lane, y, yAt + lane, whole, partial, lane);
    }
    return ScalarLoops.finishDot(x, xAt + whole, y, yAt + whole, n - whole, partial);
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

  static void rebase(CpuRebasing.Tiles tiles, float keep, int from, int to) {
    float[] own = tiles.own.array();
    float[] last = tiles.last.array();
    float[] shared = tiles.shared.array();
    float[] residual = tiles.residual.array();
    float[] change = tiles.change.array();
    int ownAt = tiles.own.offset();
    int lastAt = tiles.last.offset();
    int sharedAt = tiles.shared.offset();
    int residualAt = tiles.residual.offset();
    int changeAt = tiles.change.offset();
    int whole = from + FLOATS.loopBound(to - from);
    for (int i = from; i < whole; i += LANES) {
      FloatVector progress =
          FloatVector.fromArray(FLOATS, last, lastAt + i)
              .sub(FloatVector.fromArray(FLOATS, own, ownAt + i));
      FloatVector kept =
          FloatVector.fromArray(FLOATS, residual, residualAt + i).add(progress).mul(keep);
      FloatVector.fromArray(FLOATS, shared, sharedAt + i).sub(kept).intoArray(last, lastAt + i);
      progress.intoArray(change, changeAt + i);
    }
    TAIL.rebase(tiles, keep, whole, to);
  }

  static void scale(float[] x, int xAt, float scale, float[] out, int outAt, int n) {
    int whole = FLOATS.loopBound(n);
    for (int i = 0; i < whole; i += LANES) {
      FloatVector.fromArray(FLOATS, x, xAt + i).mul(scale).intoArray(out, outAt + i);
    }
    TAIL.scale(x, xAt + whole, scale, out, outAt + whole, n - whole);
  }

  static void pair(
      float[] x, int xAt, float[] y, int yAt, Weights weights, float[] out, int outAt, int n) {
    float a = weights.coefficient(0);
    float b = weights.coefficient(1);
    float factor = 1 / weights.divisor();
    int whole = FLOATS.loopBound(n);
    for (int i = 0; i < whole; i += LANES) {
      FloatVector second = FloatVector.fromArray(FLOATS, y, yAt + i).mul(b);
      FloatVector sum = FloatVector.fromArray(FLOATS, x, xAt + i).mul(a).add(second);
      FloatVector.broadcast(FLOATS, Float.NaN)
          .blend(sum.mul(factor), sum.eq(sum))
          .intoArray(out, outAt + i);
    }
    TAIL.pair(x, xAt + whole, y, yAt + whole, weights, out, outAt + whole, n - whole);
  }

  static void finish(float[] x, int xAt, float divisor, float[] out, int outAt, int n) {
    int whole = FLOATS.loopBound(n);
    for (int i = 0; i < whole; i += LANES) {
      FloatVector sum = FloatVector.fromArray(FLOATS, x, xAt + i);

      FloatVector.broadcast(FLOATS, Float.NaN)
          .blend(sum.div(divisor), sum.eq(sum))
          .intoArray(out, outAt + i);
    }
    TAIL.finish(x, xAt + whole, divisor, out, outAt + whole, n - whole);
  }
}
