package io.gradwire.training.internal;

import io.gradwire.compress.Compression;
import java.util.Locale;

/** The momentum of a model's SGD, which a compression such as {@code dgc} takes over. */
public record Momentum(double factor, boolean nesterov) {
  public static final Momentum NONE = new Momentum(0, false);

  /** Whether the compression's result already holds momentum, so the optimizer must add none. */
  public static boolean isOwnedBy(Compression compression) {
    return compression.name().equals("dgc");
  }

  /** The error for an optimizer whose momentum such a compression cannot take over. */
  public static IllegalArgumentException refusal(Compression compression, String problem) {
    return new IllegalArgumentException(
        String.format(
            Locale.ROOT,
            "%s applies momentum itself, so it needs SGD with one constant momentum, but %s; use"
                + " topk:density=0.01, which suits any optimizer",
            compression.name(),
            problem));
  }

  /** Sets the compression's momentum options that are {@code auto} to this momentum. */
  public Compression handTo(Compression compression) {
    return orElse(
        orElse(compression, "momentum", Double.toString(factor)),
        "nesterov",
        Boolean.toString(nesterov));
  }

  private static Compression orElse(Compression compression, String option, String value) {
    return "auto".equals(compression.options().get(option))
        ? compression.with(option, value)
        : compression;
  }
}
