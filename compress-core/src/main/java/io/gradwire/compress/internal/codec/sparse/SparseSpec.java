package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.spec.SpecText;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * The parsed specs {@code topk} and {@code dgc}. {@code topk} is {@code dgc} without momentum.
 *
 * @param momentum null until an adapter has read it from the model's optimizer
 * @param nesterov null until an adapter has read it; without an adapter null means false
 * @param clip the limit on the norm of the group's gradient, or 0 for none
 * @param perPart whether each part of the layout has its own top-k selection
 */
public record SparseSpec(
    String name,
    double density,
    int bits,
    @Nullable Double momentum,
    @Nullable Boolean nesterov,
    boolean masking,
    double clip,
    long warmup,
    boolean perPart,
    ExchangeMode routing)
    implements CodecSpec {

  private static final double WARMUP_START = 0.25;
  private static final SparseSpec TOPK =
      new SparseSpec("topk", 0.01, 32, 0.0, false, false, 0, 0, false, ExchangeMode.AUTO);
  private static final SparseSpec DGC =
      new SparseSpec("dgc", 0.002, 4, null, null, false, 0, 0, false, ExchangeMode.AUTO);

  public static SparseSpec parseTopK(SpecText text) {
    return TOPK.overriddenBy(text);
  }

  public static SparseSpec parseDgc(SpecText text) {
    return DGC.overriddenBy(text);
  }

  private SparseSpec overriddenBy(SpecText text) {
    text.allowOnly(options().keySet());
    Double givenMomentum = momentum;
    if (!text.isAbsentOr("momentum", "auto")) {
      givenMomentum =
          text.number(
              "momentum", 0, m -> m >= 0 && (float) m < 1, "at least 0 and below 1, or auto");
    }
    String givenNesterov = text.choice("nesterov", "auto", "true", "false", "auto");
    return new SparseSpec(
        name,
        text.number(
            "density",
            density,
            p -> p >= 1e-12 && p <= 1,
            "above 0 (at least 1e-12) and at most 1, such as 0.001 or 0.1%"),
        Integer.parseInt(text.choice("bits", Integer.toString(bits), "32", "16", "8", "4", "2")),
        givenMomentum,
        givenNesterov.equals("auto") ? nesterov : Boolean.valueOf(givenNesterov),
        Boolean.parseBoolean(text.choice("masking", Boolean.toString(masking), "true", "false")),
        text.isAbsentOr("clip", "off")
            ? 0
            : text.number("clip", 0, c -> c >= 0, "a norm above 0, or off"),
        (long)
            text.number(
                "warmup",
                (double) warmup,
                w -> w >= 0 && w <= 1e9 && w == Math.rint(w),
                "a whole number of steps, up to 1e9"),
        text.choice("scope", "layout", "layout", "tensor").equals("tensor"),
        ExchangeMode.parse(text));
  }

  @Override
  public Map<String, String> options() {
    Map<String, String> options = new LinkedHashMap<>();
    options.put("density", SpecText.format(density));
    options.put("bits", Integer.toString(bits));
    if (name.equals("dgc")) {
      options.put("momentum", momentum == null ? "auto" : SpecText.format(momentum));
      options.put("nesterov", Objects.toString(nesterov, "auto"));
      options.put("masking", Boolean.toString(masking));
    }
    options.put("clip", clip == 0 ? "off" : SpecText.format(clip));
    options.put("warmup", Long.toString(warmup));
    options.put("scope", perPart ? "tensor" : "layout");
    options.put("exchange", routing.specValue());
    return Collections.unmodifiableMap(options);
  }

  /**
   * The momentum m and its kind must match: a saved velocity contributes m/(1-m) times itself to
   * later steps, and Nesterov's velocity is one step ahead.
   */
  @Override
  public boolean canResume(CodecSpec saved) {
    return saved instanceof SparseSpec other
        && name.equals(other.name)
        && momentum != null
        && other.momentum != null
        && momentum.floatValue() == other.momentum.floatValue()
        && (momentum == 0 || Boolean.TRUE.equals(nesterov) == Boolean.TRUE.equals(other.nesterov));
  }

  /**
   * The density falls exponentially from 25% during the warm-up. Uses StrictMath, since all ranks
   * must agree on k.
   */
  double densityAt(long step) {
    if (step >= warmup || density >= WARMUP_START) {
      return density;
    }
    return Math.max(
        density, WARMUP_START * StrictMath.pow(density / WARMUP_START, (double) step / warmup));
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice kernels) {
    if (momentum == null) {
      throw new IllegalArgumentException(
          "dgc applies momentum itself, so it must be told how much: write dgc:momentum=0.9 (or 0),"
              + " and apply its result with plain SGD, without momentum");
    }
    return new SparseCodec(this, momentum.floatValue(), layout, kernels);
  }
}
