package io.gradwire.training.adapter;

import io.gradwire.compress.Compression;
import java.util.Locale;
import org.jspecify.annotations.Nullable;

/** The momentum of a model's SGD, which a compression such as {@code dgc} takes over. Immutable. */
public final class SgdMomentum {
  /** Plain SGD. */
  public static final SgdMomentum NONE = of(0, false);

  private final double factor;
  private final boolean nesterov;

  private SgdMomentum(double factor, boolean nesterov) {
    this.factor = factor;
    this.nesterov = nesterov;
  }

  /** The momentum v = factor·v + gradient, or Nesterov's form of it. */
  public static SgdMomentum of(double factor, boolean nesterov) {
    return new SgdMomentum(factor, nesterov);
  }

  /** Whether the compression's result already holds momentum, so the optimizer must add none. */
  public static boolean isAppliedBy(Compression compression) {
    return compression.name().equals("dgc");
  }

  /**
   * The error for an optimizer whose momentum such a compression cannot take over.
   *
   * @param problem a clause such as "the model trains with Adam"
   */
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

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof SgdMomentum momentum
        && Double.compare(factor, momentum.factor) == 0
        && nesterov == momentum.nesterov;
  }

  @Override
  public int hashCode() {
    return 31 * Double.hashCode(factor) + Boolean.hashCode(nesterov);
  }
}
