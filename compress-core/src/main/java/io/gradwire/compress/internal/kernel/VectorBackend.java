package io.gradwire.compress.internal.kernel;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.reflect.Method;
import java.util.stream.Stream;

/**
 * The SIMD backend of the CPU loops. Only {@link KernelChoice} may load this class, by name, since
 * the Vector API's module can be absent.
 *
 * <p>Each loop is called through a method handle that the JIT cannot inline, so that it is compiled
 * on its own. If it is inlined into a caller with other loops, the JIT may allocate its vectors on
 * the heap, which is several times slower and makes garbage for every element. Whether that happens
 * depends on which codecs the JVM ran before.
 */
final class VectorBackend implements KernelLoops, QuantizationLoops {
  private static final LoopHandle MAX_KEY = new LoopHandle("maxKey");
  private static final LoopHandle ADD_SCALED = new LoopHandle("addScaled");
  private static final LoopHandle NESTEROV = new LoopHandle("nesterov");
  private static final LoopHandle PLAIN = new LoopHandle("plain");
  private static final LoopHandle OFFER = new LoopHandle("offer");
  private static final LoopHandle DOT = new LoopHandle("dot");
  private static final LoopHandle REBASE = new LoopHandle("rebase");
  private static final LoopHandle SCALE = new LoopHandle("scale");
  private static final LoopHandle PAIR = new LoopHandle("pair");
  private static final LoopHandle FINISH = new LoopHandle("finish");
  private static final LoopHandle ADD_AND_MEASURE = new LoopHandle("addAndMeasure");
  private static final LoopHandle MAX_BITS = new LoopHandle("maxBits");
  private static final LoopHandle SUM_OF_ROUNDED = new LoopHandle("sumOfRounded");
  private static final LoopHandle ROUND = new LoopHandle("round");
  private static final LoopHandle ROUND_DITHERED = new LoopHandle("roundDithered");
  private static final LoopHandle ROUND_AND_SUBTRACT = new LoopHandle("roundAndSubtract");
  private static final LoopHandle SIGNS = new LoopHandle("signs");
  private static final LoopHandle ADD_LEVELS = new LoopHandle("addLevels");
  private static final LoopHandle ROUND_ABOVE = new LoopHandle("roundAbove");
  private static final LoopHandle ADD_FIELDS = new LoopHandle("addFields");
  private static final LoopHandle TO_BFLOAT16 = new LoopHandle("toBfloat16");
  private static final LoopHandle TO_FLOAT16 = new LoopHandle("toFloat16");
  private static final LoopHandle ADD_BFLOAT16 = new LoopHandle("addBfloat16");
  private static final LoopHandle ADD_FLOAT16 = new LoopHandle("addFloat16");

  private final ScalarLoops scalar = new ScalarLoops();

  private static final class LoopHandle {
    @SuppressWarnings("FieldCanBeFinal") // The JIT may treat a final field as a constant.
    MethodHandle handle;

    LoopHandle(String name) {
      Method method =
          Stream.of(VectorLoops.class, VectorQuantizationLoops.class)
              .flatMap(owner -> Stream.of(owner.getDeclaredMethods()))
              .filter(declared -> declared.getName().equals(name))
              .findFirst()
              .orElseThrow();
      try {
        handle = MethodHandles.lookup().unreflect(method);
      } catch (IllegalAccessException e) {
        throw new LinkageError(name, e);
      }
    }
  }

  VectorBackend() {
    // Narrower than this, the API falls back to objects and is far slower than scalar code.
    if (VectorLoops.bits() < 128) {
      throw new UnsupportedOperationException("this processor has no vectors of 128 bits or more");
    }
  }

  /** No loop throws a checked exception. */
  private static RuntimeException unchecked(Throwable thrown) {
    if (thrown instanceof Error error) {
      throw error;
    }
    return (RuntimeException) thrown;
  }

  @Override
  public String name() {
    return "vector-" + VectorLoops.bits();
  }

  @Override
  public QuantizationLoops quantizationLoops() {
    return VectorLoops.bits() / Float.SIZE >= Byte.SIZE ? this : scalar.quantizationLoops();
  }

  @Override
  public int maxKey(float[] x, int at, int n) {
    try {
      return (int) MAX_KEY.handle.invokeExact(x, at, n);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void addScaled(float[] g, int gAt, float scale, float[] v, int vAt, int n) {
    try {
      ADD_SCALED.handle.invokeExact(g, gAt, scale, v, vAt, n);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void accumulate(
      float[] g, int gAt, MomentumUpdate update, float[] u, int uAt, float[] v, int vAt, int n) {
    try {
      (update.nesterov() ? NESTEROV : PLAIN).handle.invokeExact(g, gAt, update, u, uAt, v, vAt, n);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void offer(float[] v, int at, int n, long base, TopKSelector top) {
    try {
      OFFER.handle.invokeExact(v, at, n, base, top);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public float dot(float[] x, int xAt, float[] y, int yAt, int n, float[] partial) {
    try {
      return (float) DOT.handle.invokeExact(x, xAt, y, yAt, n, partial);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void rebase(RebaseTiles tiles, RebaseRule rule, int from, int to) {
    try {
      REBASE.handle.invokeExact(tiles, rule, from, to);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void scale(float[] x, int xAt, float scale, float[] out, int outAt, int n) {
    try {
      SCALE.handle.invokeExact(x, xAt, scale, out, outAt, n);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void maxOrMin(float[] x, int xAt, boolean largest, float[] out, int n) {
    // MIN and MAX reduce a few numbers, never a gradient.
    scalar.maxOrMin(x, xAt, largest, out, n);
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
    try {
      PAIR.handle.invokeExact(x, xAt, y, yAt, coefficients, out, outAt, n);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void finish(float[] x, int xAt, float divisor, float[] out, int outAt, int n) {
    try {
      FINISH.handle.invokeExact(x, xAt, divisor, out, outAt, n);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public int addAndMeasure(float[] x, int xAt, float scale, float[] v, int vAt, int n) {
    try {
      return (int) ADD_AND_MEASURE.handle.invokeExact(x, xAt, scale, v, vAt, n);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public int maxBits(float[] v, int at, int n, int flip) {
    try {
      return (int) MAX_BITS.handle.invokeExact(v, at, n, flip);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public int sumOfRounded(float[] v, int at, int n, float factor) {
    try {
      return (int) SUM_OF_ROUNDED.handle.invokeExact(v, at, n, factor);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void round(
      float[] v, int at, int n, float factor, Quantizer.Format format, byte[] levels, int to) {
    try {
      ROUND.handle.invokeExact(v, at, n, factor, format, levels, to);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void roundDithered(
      float[] v,
      int at,
      int n,
      float factor,
      byte[] noise,
      Quantizer.Format format,
      byte[] levels,
      int to) {
    try {
      ROUND_DITHERED.handle.invokeExact(v, at, n, factor, noise, format, levels, to);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void roundAndSubtract(
      float[] v, int at, int n, float step, Quantizer.Format format, byte[] levels, int to) {
    try {
      ROUND_AND_SUBTRACT.handle.invokeExact(v, at, n, step, format, levels, to);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void signs(float[] v, int at, int n, byte[] levels, int to) {
    try {
      SIGNS.handle.invokeExact(v, at, n, levels, to);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void addLevels(
      byte[] levels, int from, float step, float coefficient, float[] out, int at, int n) {
    try {
      ADD_LEVELS.handle.invokeExact(levels, from, step, coefficient, out, at, n);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void roundAbove(
      float[] v, int at, int n, float minimum, float factor, int highest, byte[] fields) {
    try {
      ROUND_ABOVE.handle.invokeExact(v, at, n, minimum, factor, highest, fields);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void addFields(byte[] fields, float minimum, float step, float[] out, int at, int n) {
    try {
      ADD_FIELDS.handle.invokeExact(fields, minimum, step, out, at, n);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void narrow(float[] v, int at, int n, boolean bfloat16, short[] out) {
    try {
      (bfloat16 ? TO_BFLOAT16 : TO_FLOAT16).handle.invokeExact(v, at, n, out);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }

  @Override
  public void addHalves(
      byte[] halves, boolean bfloat16, float coefficient, float[] out, int at, int n) {
    try {
      (bfloat16 ? ADD_BFLOAT16 : ADD_FLOAT16).handle.invokeExact(halves, coefficient, out, at, n);
    } catch (Throwable e) {
      throw unchecked(e);
    }
  }
}
