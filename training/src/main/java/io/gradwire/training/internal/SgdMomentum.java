package io.gradwire.training.internal;

import io.gradwire.compress.Compression;
import java.util.Locale;

/** The momentum of a model's SGD, which a compression such as {@code dgc} takes over. */
public record SgdMomentum(double factor, boolean nesterov) {
  public static final SgdMomentum NONE = new SgdMomentum(0, false);

  /** Whether the compression's result already holds momentum, so the optimizer must add none. */
  public static boolean isAppliedBy(Compression compression) {
    return compression.name().equals("dgc");
  }

  /** The error for an optimizer whose momentum such a compression cannot take over. */
  public static IllegalArgumentException unsupportedOptimizer(
      Compression compression, String problem) {
    return new IllegalArgumentException(
        String.format(
            Locale.ROOT,
            "%s applies momentum itself, so it needs SGD with one constant momentum, but %s; use"
                + " topk:density=0.01, which suits any optimizer",
            compression.name(),
            problem));
  }

  /** Sets the compression's momentum options that are {@code auto} to this momentum. */
  public Compression fillIn(Compression compression) {
    return replaceAuto(
        replaceAuto(compression, "momentum", Double.toString(factor)),
        "nesterov",
        Boolean.toString(nesterov));
  }

  private static Compression replaceAuto(Compression compression, String option, String value) {
    return "auto".equals(compression.options().get(option))
        ? compression.with(option, value)
        : compression;
  }
}
