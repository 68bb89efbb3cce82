package io.gradwire.training.internal.local;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.spec.SpecParser;
import io.gradwire.training.adapter.OptimizerTraits;
import java.math.BigDecimal;
import java.math.MathContext;
import java.math.RoundingMode;
import java.util.Locale;
import java.util.stream.Stream;

/**
 * A spec of local updates whose {@code auto} options have been derived from the model, the
 * optimizer and the number of workers. It uses no measurement, so every worker derives the same in
 * every run. docs/local-updates.md states the rules, and docs/benchmarks.md how they were chosen.
 */
public final class LocalSgdSettings {
  /** From this many workers on, the same bytes carry more through owners than gathered. */
  private static final int MIN_WORKERS_FOR_OWNERS = 5;

  private static final double SGD_DENSITY = 0.0024;

  /** An adaptive optimizer moves all weights about as far, so its largest changes hold less. */
  private static final double ADAPTIVE_DENSITY = 0.012;

  /** A small model can afford more: this density, up to this many entries. */
  private static final double SMALL_MODEL_DENSITY = 0.05;

  private static final double SMALL_MODEL_ENTRIES = 65_536;

  private static final double MAX_DENSITY = 0.5;

  /** A frame of fewer entries saves little beside its headers. */
  private static final int MIN_ENTRIES = 2048;

  private static final int MIN_ENTRIES_PER_OWNER = 128;

  /** How many times more a worker sends once it has found that its data differs. */
  private static final double DRIFT_DENSITY_FACTOR = 5;

  private static final double DRIFT_WINDOW = 24;

  /** The share of the optimizer's momentum that the lead undoes, and the most that it is. */
  private static final double LEAD_SHARE = 0.8;

  private static final double MAX_LEAD = 8;

  /** The time constant, in steps, with which an adaptive optimizer's outer rate rises from 1. */
  private static final double RATE_RAMP_STEPS = 100;

  private static final double RATE_PER_DOUBLING = 0.4;

  private final OptimizerTraits optimizer;
  private final Layout layout;
  private final int workers;
  private final LocalSgdTraffic traffic;
  private Compression compression;
  private LocalSgdSpec spec;

  private LocalSgdSettings(
      Compression requested, Layout layout, OptimizerTraits optimizer, int workers) {
    this.layout = layout;
    this.optimizer = optimizer;
    this.workers = workers;
    compression = requested;
    spec = LocalSgdSpec.of(requested).orElseThrow().withoutFrozenRules(layout);
    if (spec.density() != 1 && spec.routing() == ExchangePattern.AUTO) {
      set("exchange", workers >= MIN_WORKERS_FOR_OWNERS ? "owners" : "gather");
    }
    long elements =
        PartView.of(layout, Layout.Kind.COMPRESSED).parts().stream()
            .filter(part -> !spec.hasRuleFor(part))
            .mapToLong(Layout.Part::length)
            .sum();
    long exactBytes =
        Float.BYTES * PartView.of(layout, Layout.Kind.DENSE, Layout.Kind.STATISTIC).length();
    traffic =
        new LocalSgdTraffic(
            elements, exactBytes, workers, spec.routing() == ExchangePattern.OWNERS);
    boolean mayRaiseDensity =
        Stream.of("saving", "density", "merged").map(spec::number).allMatch(x -> x.isNaN());
    deriveTraffic();
    deriveDrift(mayRaiseDensity);
    deriveUpdate();
  }

  /**
   * Derives the settings of a compression that must be one of local updates.
   *
   * @throws IllegalArgumentException if the options that it spells out rule out its {@code saving}
   */
  public static LocalSgdSettings derive(
      Compression requested, Layout layout, OptimizerTraits optimizer, int workers) {
    return new LocalSgdSettings(requested, layout, optimizer, workers);
  }

  /** The settings for a model of which only the size is known. */
  public static LocalSgdSettings deriveForSgd(Compression requested, long elements, int workers) {
    return derive(requested, Layout.flat(elements), OptimizerTraits.UNKNOWN, workers);
  }

  private void set(String option, String value) {
    compression = compression.with(option, value);
    spec = LocalSgdSpec.of(compression).orElseThrow().withoutFrozenRules(layout);
  }

  /** Sets an option that is still {@code auto}. */
  private void setIfAuto(String option, double value) {
    setIfAuto(option, rounded(value));
  }

  private void setIfAuto(String option, BigDecimal value) {
    if (Double.isNaN(spec.number(option))) {
      set(option, value.stripTrailingZeros().toPlainString());
    }
  }

  /** Rounds a fraction down to three digits, which keeps the log short and a saving reached. */
  private static BigDecimal rounded(double value) {
    // The first rounding removes the error of binary arithmetic, as in 5 * 0.0024.
    return new BigDecimal(value, new MathContext(12))
        .round(new MathContext(value % 1 == 0 ? 0 : 3, RoundingMode.DOWN));
  }

  private void deriveTraffic() {
    double saving = spec.number("saving");
    set("saving", LocalSgdSpec.AUTO);
    setIfAuto("warmup", 0);
    setIfAuto("bits", Double.isNaN(spec.density()) ? 2 : 4);
    if (!Double.isNaN(saving) && traffic.elements() == 0 && !spec.rules().isEmpty()) {
      throw new IllegalArgumentException(
          "saving applies to the parts without a rule, and these rules leave none; leave it out,"
              + " and set the options of the rules' codecs");
    }
    if (Double.isNaN(saving) || traffic.elements() == 0) {
      setIfAuto("every", 1);
      setIfAuto("density", Math.min(MAX_DENSITY, Math.max(usualDensity(), minDensity())));
    } else {
      double bytesPerStep = traffic.denseBytes() / saving;
      // Headers may take at most half of the bytes.
      setIfAuto("every", Math.ceil(2 * traffic.fixedBytes() / bytesPerStep));
      setIfAuto("density", densityFor(bytesPerStep * spec.every(), saving));
    }
    setIfAuto("merged", spec.density());
  }

  private double usualDensity() {
    if (optimizer.isAdaptive()) {
      return Math.max(
          ADAPTIVE_DENSITY,
          Math.min(SMALL_MODEL_DENSITY, SMALL_MODEL_ENTRIES / (double) traffic.elements()));
    }
    // Through owners the progress waits in two residuals, so each must send more.
    return SGD_DENSITY * (traffic.owners() ? 4 : 1);
  }

  private double minDensity() {
    return (double) Math.max(MIN_ENTRIES, MIN_ENTRIES_PER_OWNER * workers)
        / Math.max(1, traffic.elements());
  }

  /** The highest density at which an exchange sends at most these bytes. */
  private double densityFor(double bytes, double saving) {
    double merged = spec.number("merged");
    double low = 0;
    double high = MAX_DENSITY;
    for (int i = 0; i < Double.SIZE; i++) {
      double middle = (low + high) / 2;
      if (traffic.bytes(middle, Double.isNaN(merged) ? middle : merged, spec.bits()) <= bytes) {
        low = middle;
      } else {
        high = middle;
      }
    }
    if (low * traffic.elements() < 1) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s cannot save %s times with every=%d: that leaves a worker %,.0f bytes for an"
                  + " exchange, too few for its headers and one entry; ask for less, or leave out"
                  + " every and merged",
              spec.name(),
              SpecParser.format(saving),
              spec.every(),
              bytes));
    }
    return low;
  }

  /** A single worker has nothing to wait for, and trains as it would without gradwire. */
  private boolean progressWaits() {
    return workers > 1 && (spec.density() < 1 || !spec.rules().isEmpty());
  }

  /**
   * With {@code keep=0} and no overlap, all workers take their gradients at the same weights, so
   * under SGD it does not matter which worker has which data. An adaptive optimizer scales each
   * worker's gradient differently, and gains nothing from that.
   */
  private void deriveDrift(boolean mayRaiseDensity) {
    boolean overlapIsAuto = LocalSgdSpec.AUTO.equals(spec.options().get("overlap"));
    if (workers > 1
        && spec.density() < 1
        && traffic.elements() > 0
        && !optimizer.isAdaptive()
        && spec.every() == 1
        && Double.isNaN(spec.keep())
        && (overlapIsAuto || !spec.overlap())) {
      double raised = Math.min(MAX_DENSITY, DRIFT_DENSITY_FACTOR * spec.density());
      setIfAuto("drift", mayRaiseDensity ? raised : spec.density());
    } else if (Double.isNaN(spec.number("drift"))) {
      set("drift", LocalSgdSpec.OFF);
    }
    // Momentum makes a worker's changes alike for about 1/(1 - β) steps, which is no drift.
    double momentum = optimizer.momentum();
    setIfAuto(
        "window",
        momentum <= 0.9 ? DRIFT_WINDOW : (double) Math.round(Math.min(1e6, 4 / (1 - momentum))));
    set("overlap", Boolean.toString(spec.overlap()));
  }

  private void deriveUpdate() {
    if (progressWaits()) {
      double leastKeep = traffic.owners() ? 0.6 : 0.8;
      setIfAuto("keep", Math.min(1, leastKeep + (1 - leastKeep) * spec.density() / MAX_DENSITY));
    }
    if (progressWaits() && optimizer.isAdaptive()) {
      // Over more steps the changes are alike without any momentum, and a lead would overshoot.
      double momentum = spec.every() > 2 ? 0 : StrictMath.pow(optimizer.momentum(), spec.every());
      setIfAuto(
          "decay",
          BigDecimal.ONE.subtract(
              rounded(spec.density() < 1 ? Math.min(0.02, 0.6 * spec.density()) : 0)));
      setIfAuto(
          "lead",
          Math.min(Math.min(MAX_LEAD, 1.5 * delay()), LEAD_SHARE * momentum / (1 - momentum)));
    }
    setIfAuto("keep", 1);
    setIfAuto("decay", 1);
    setIfAuto("lead", 0);
    if (!optimizer.isAdaptive()) {
      setIfAuto("rate", 1);
    }
  }

  /**
   * The exchanges after which a change reaches the shared weights, on average. A residual that
   * sends the share p of its noisy elements holds about 1/(6p) exchanges' worth of them.
   */
  private double delay() {
    double owner = traffic.owners() ? 1 / (6 * spec.number("merged")) : 0;
    return 1 + 1 / (6 * spec.density()) + owner;
  }

  /**
   * The compression with the derived values. Only a rate that follows the contributors is still
   * auto.
   */
  public Compression compression() {
    return compression;
  }

  public LocalSgdSpec spec() {
    return spec;
  }

  /**
   * The outer rate of an exchange. Each worker's adaptive optimizer divides by its own noise, and
   * not by the smaller noise of the mean, so the mean of their steps is too short. That holds only
   * once noise dominates the gradient, which it does not in the first steps, nor in the sum of many
   * steps.
   */
  double rate(int contributors, long exchange) {
    double fixed = spec.number("rate");
    if (!Double.isNaN(fixed)) {
      return fixed;
    }
    double ramp = 1 - StrictMath.exp(-(double) exchange * spec.every() / RATE_RAMP_STEPS);
    return 1
        + RATE_PER_DOUBLING
            * StrictMath.log(contributors)
            / StrictMath.log(2)
            * ramp
            / spec.every();
  }

  /** A sentence for the log. */
  String describe() {
    String text =
        String.format(
            Locale.ROOT,
            "Local updates of %d workers under %s use %s",
            workers,
            optimizer,
            compression);
    if (Double.isNaN(spec.number("rate"))) {
      text +=
          String.format(Locale.ROOT, "; the rate rises to %.2f", rate(workers, Integer.MAX_VALUE));
    }
    if (workers > 1 && spec.density() < 1 && spec.rules().isEmpty()) {
      double bytes =
          traffic.bytes(spec.density(), spec.number("merged"), spec.bits()) / spec.every();
      text +=
          String.format(
              Locale.ROOT,
              "; a step sends about %,.0f times less than a dense one",
              traffic.denseBytes() / bytes);
    }
    return text;
  }
}
