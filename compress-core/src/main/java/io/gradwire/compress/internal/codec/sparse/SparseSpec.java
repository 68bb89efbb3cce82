package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.spec.SpecParser;
import java.util.Map;

/**
 * The parsed specs {@code topk} and {@code dgc}. {@code topk} is {@code dgc} without momentum.
 *
 * @param momentum NaN for {@code auto}, until an adapter has read it from the model's optimizer
 * @param clip the limit on the norm of the group's gradient, or 0 for none
 * @param perPart whether each part of the layout has its own top-k selection
 */
public record SparseSpec(
    String name,
    Map<String, String> options,
    double density,
    int bits,
    double momentum,
    boolean nesterov,
    boolean masking,
    double clip,
    long warmup,
    boolean perPart)
    implements CodecSpec {

  public static final String DENSITIES =
      "above 0 (at least 1e-12) and at most 1, such as 0.001 or 0.1%";

  private static final double WARMUP_START = 0.25;

  public static SparseSpec parse(SpecParser text) {
    boolean dgc = text.name().equals("dgc");
    double density = text.number("density", dgc ? 0.002 : 0.01, SparseSpec::isDensity, DENSITIES);
    int bits = readBits(text, dgc ? 4 : 32);
    double momentum = dgc ? readMomentum(text) : 0;
    boolean nesterov =
        dgc && text.choice("nesterov", "auto", "true", "false", "auto").equals("true");
    boolean masking = dgc && text.flag("masking", false);
    double clip = text.numberOrWord("clip", "off", 0, c -> c >= 0, "a norm above 0");
    long warmup = text.wholeNumber("warmup", 0, 0, 1_000_000_000);
    boolean perPart = text.choice("scope", "layout", "layout", "tensor").equals("tensor");
    ExchangePattern.readOption(text);
    return new SparseSpec(
        text.name(),
        text.options(),
        density,
        bits,
        momentum,
        nesterov,
        masking,
        clip,
        warmup,
        perPart);
  }

  static SparseSpec topK(double density, int bits) {
    return new SparseSpec("topk", Map.of(), density, bits, 0, false, false, 0, 0, false);
  }

  public static boolean isDensity(double share) {
    return share >= 1e-12 && share <= 1;
  }

  private static int readBits(SpecParser text, int fallback) {
    return Integer.parseInt(text.choice("bits", "" + fallback, "32", "16", "8", "4", "2"));
  }

  private static double readMomentum(SpecParser text) {
    return text.numberOrWord(
        "momentum", "auto", Double.NaN, m -> m >= 0 && (float) m < 1, "at least 0 and below 1");
  }

  /**
   * The momentum m and its kind must match: a saved velocity contributes m/(1-m) times itself to
   * later steps, and Nesterov's velocity is one step ahead.
   */
  @Override
  public boolean canResume(CodecSpec saved) {
    return saved instanceof SparseSpec other
        && name.equals(other.name)
        && (float) momentum == (float) other.momentum
        && (momentum == 0 || nesterov == other.nesterov);
  }

  /**
   * The density falls exponentially from 25% during the warm-up. Uses StrictMath, since all ranks
   * must agree on k.
   */
  double densityAt(long step) {
    return densityAt(step, density, warmup);
  }

  static double densityAt(long step, double density, long warmup) {
    if (step >= warmup || density >= WARMUP_START) {
      return density;
    }
    return Math.max(
        density, WARMUP_START * StrictMath.pow(density / WARMUP_START, (double) step / warmup));
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice choice, int worldSize) {
    if (Double.isNaN(momentum)) {
      throw new IllegalArgumentException(
          "dgc applies momentum itself, so it must be told how much: write dgc:momentum=0.9 (or 0),"
              + " and apply its result with plain SGD, without momentum");
    }
    return new SparseCodec(this, layout, choice, worldSize);
  }
}
