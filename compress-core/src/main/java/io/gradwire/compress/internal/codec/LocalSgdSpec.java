package io.gradwire.compress.internal.codec;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.composite.PerLayerSpec;
import io.gradwire.compress.internal.codec.sparse.SparseDeltaCodec;
import io.gradwire.compress.internal.codec.sparse.SparseDeltaSpec;
import io.gradwire.compress.internal.codec.sparse.SparseSpec;
import io.gradwire.compress.internal.spec.SpecParser;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.DoublePredicate;
import java.util.function.Predicate;

/**
 * A parsed spec of local updates: {@code local}, or one of the presets for published methods. Each
 * worker runs its own optimizer, and the workers exchange weight deltas. docs/local-updates.md
 * explains the options.
 *
 * <p>An option may be {@link #AUTO} until the model, the optimizer and the number of workers are
 * known. Its number is NaN until then.
 *
 * @param rules the codecs of the parts that do not go by top-k
 */
public record LocalSgdSpec(String name, Map<String, String> options, List<PerLayerSpec.Rule> rules)
    implements NonGradientSpec {

  public static final String AUTO = "auto";
  public static final String OFF = "off";

  private static final int MAX_COUNT = 1_000_000_000;
  private static final String PUBLISHED = "lead=0,bound=off,warmup=0,drift=off,";
  private static final Map<String, String> PRESETS =
      Map.of(
          "local", "momentum=0,bound=2",
          "diloco",
              PUBLISHED
                  + "every=500,density=1,bits=32,keep=0,decay=1,overlap=false,rate=0.7,momentum=0.9",
          "sparseloco",
              PUBLISHED
                  + "every=30,density=0.015625,bits=2,select=tiles,keep=0,decay=0.95,overlap=false,rate=1,momentum=0,exchange=gather",
          "streaming",
              PUBLISHED
                  + "every=1,density=0.01,bits=4,select=fragments,keep=1,decay=1,overlap=true,rate=0.7,momentum=0.9");

  static LocalSgdSpec parse(SpecParser text) {
    text.fillFrom("preset:" + PRESETS.get(text.name()));
    DoublePredicate isShare = p -> p >= 0 && p <= 1;
    double saving = numberOrAuto(text, "saving", s -> s >= 2 && s <= 1e6, "from 2 to 1000000");
    numberOrAuto(
        text,
        "every",
        n -> n % 1 == 0 && n >= 1 && n <= MAX_COUNT,
        "a whole number from 1 to " + MAX_COUNT);
    double density = numberOrAuto(text, "density", SparseSpec::isDensity, SparseSpec.DENSITIES);
    numberOrAuto(text, "merged", SparseSpec::isDensity, SparseSpec.DENSITIES);
    String bits = text.choice("bits", AUTO, "32", "16", "8", "4", "2", AUTO);
    text.choice("select", "largest", "largest", "tiles", "fragments");
    numberOrAuto(
        text,
        "warmup",
        n -> n % 1 == 0 && n >= 0 && n <= MAX_COUNT,
        "a whole number from 0 to " + MAX_COUNT);
    numberOrAuto(text, "keep", isShare, "from 0 to 1");
    double decay = numberOrAuto(text, "decay", isShare, "from 0 to 1");
    numberOrAuto(text, "lead", c -> c >= 0 && c <= 100, "from 0 to 100");
    text.choice("overlap", AUTO, "true", "false", AUTO);
    if (!text.string("drift", AUTO).equals(OFF)) {
      numberOrAuto(
          text, "drift", p -> SparseSpec.isDensity(p) && p < 1, "off, or a density below 1");
    }
    numberOrAuto(
        text, "window", n -> n % 1 == 0 && n >= 1 && n <= 1e6, "a whole number from 1 to 1000000");
    numberOrAuto(text, "rate", r -> r >= 1e-6 && r <= 100, "from 1e-6 to 100");
    text.number("momentum", 0, m -> m >= 0 && (float) m < 1, "at least 0 and below 1");
    text.numberOrWord("bound", OFF, Double.POSITIVE_INFINITY, b -> b >= 1, "1 or more");
    String exchange = ExchangePattern.readOption(text);
    Map<String, String> options = text.options();
    if (!Double.isNaN(saving) && !Double.isNaN(density)) {
      throw text.error(
          "saving replaces density, which is "
              + options.get("density")
              + " here; write density=auto, or leave saving out");
    } else if (density == 1 && !List.of(AUTO, OFF).contains(options.get("drift"))) {
      throw text.error("drift raises the density, which is 1 already; leave drift out");
    } else if (density == 1 && decay < 1) {
      throw text.error(
          "decay applies to the top-k residual, which is empty at density=1; lower the density,"
              + " or leave decay out");
    } else if (density == 1 && bits.equals("32") && !exchange.equals(AUTO)) {
      throw text.error(
          "uncompressed changes use the dense all-reduce, which has no exchange option; leave"
              + " exchange out");
    }
    return new LocalSgdSpec(text.name(), options, List.of());
  }

  private static double numberOrAuto(
      SpecParser text, String key, DoublePredicate valid, String allowed) {
    return text.numberOrWord(key, AUTO, Double.NaN, valid, allowed);
  }

  /** Returns the compression's spec, with its rules, or empty if it is not one of local updates. */
  public static Optional<LocalSgdSpec> of(Compression compression) {
    CodecSpec spec = CodecSpec.parse(compression.toString());
    if (spec instanceof PerLayerSpec ruled && ruled.base() instanceof LocalSgdSpec local) {
      return Optional.of(new LocalSgdSpec(local.name, local.options, ruled.rules()));
    }
    return spec instanceof LocalSgdSpec local ? Optional.of(local) : Optional.empty();
  }

  /** The value of an option that is a number, NaN for {@code auto}, or infinity for {@code off}. */
  public double number(String option) {
    String value = requireNonNull(options.get(option));
    return switch (value) {
      case AUTO -> Double.NaN;
      case OFF -> Double.POSITIVE_INFINITY;
      default -> Double.parseDouble(value);
    };
  }

  public int every() {
    return (int) number("every");
  }

  public double density() {
    return number("density");
  }

  public int bits() {
    return (int) number("bits");
  }

  public double keep() {
    return number("keep");
  }

  public boolean overlap() {
    return !"false".equals(options.get("overlap"));
  }

  /** Whether a worker changes its settings when it finds that its data differs from the group's. */
  public boolean detectsDrift() {
    return number("drift") < 1;
  }

  public double momentum() {
    return number("momentum");
  }

  /** Whether a part's changes go through the {@link SparseDeltaCodec}. */
  public boolean isSparse(Layout.Part part) {
    return density() < 1 && part.kind() == Layout.Kind.COMPRESSED && !hasRuleFor(part);
  }

  public boolean hasRuleFor(Layout.Part part) {
    return new PerLayerSpec(this, rules).hasRuleFor(part);
  }

  /** Whether a worker's weights can hold progress that many exchanges have not sent. */
  public boolean keepsUnsentProgress() {
    return keep() > 0 && (density() < 1 || !rules.isEmpty());
  }

  /**
   * This spec without the rules that match frozen parts and no others, since those are never sent.
   */
  public LocalSgdSpec withoutFrozenRules(Layout layout) {
    Predicate<PerLayerSpec.Rule> onlyFrozen =
        rule ->
            layout.parts().stream()
                .filter(part -> rule.glob().matches(part.name()))
                .map(Layout.Part::kind)
                .distinct()
                .toList()
                .equals(List.of(Layout.Kind.FROZEN));
    return new LocalSgdSpec(name, options, rules.stream().filter(onlyFrozen.negate()).toList());
  }

  /** The codec of the weight deltas. */
  public CodecSpec deltaCodec() {
    CodecSpec base = density() < 1 ? new SparseDeltaSpec(this) : CodecSpec.parse(denseCodec());
    return rules.isEmpty() ? base : new PerLayerSpec(base, rules);
  }

  /**
   * The gradient codec whose frames cost what this spec's cost, for estimates of bytes and time.
   */
  public Compression similarGradientCodec() {
    return Compression.parse(
        density() < 1
            ? "topk:density="
                + options.get("density")
                + ",bits="
                + bits()
                + ",exchange="
                + options.get("exchange")
            : denseCodec());
  }

  private String denseCodec() {
    return bits() == Float.SIZE
        ? "none"
        : (bits() == Short.SIZE ? "bf16" : "int" + bits())
            + ":feedback=true,exchange="
            + options.get("exchange");
  }

  @Override
  public String purpose() {
    return "the spec "
        + name
        + " exchanges changes of the weights, not gradients, so it works only with LocalUpdates or"
        + " a model attached to a group";
  }
}
