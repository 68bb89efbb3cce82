package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.spec.SpecText;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;

/**
 * The parsed specs {@code local} and {@code diloco}. Each worker runs its own optimizer, and the
 * workers exchange weight deltas.
 *
 * @param every the number of steps between exchanges
 * @param keep the share of its own unsent progress that a worker keeps in its weights after an
 *     exchange, from 0 to 1
 * @param decay multiplies the residual before each exchange
 * @param overlap whether an exchange runs in the background during the next steps
 * @param rate the learning rate of the outer optimizer
 * @param momentum the Nesterov momentum of the outer optimizer
 */
public record LocalSpec(
    String name,
    int every,
    double density,
    int bits,
    double keep,
    double decay,
    boolean overlap,
    double rate,
    double momentum,
    ExchangeMode routing)
    implements CodecSpec {

  private static final LocalSpec LOCAL =
      new LocalSpec("local", 1, 0.002, 4, 1, 1, true, 1.4, 0, ExchangeMode.AUTO);
  private static final LocalSpec DILOCO =
      new LocalSpec("diloco", 500, 1, 32, 0, 1, false, 0.7, 0.9, ExchangeMode.AUTO);

  static LocalSpec parse(SpecText text) {
    LocalSpec defaults = text.name().equals("local") ? LOCAL : DILOCO;
    text.allowOnly(defaults.options().keySet());
    LocalSpec spec =
        new LocalSpec(
            defaults.name,
            (int)
                text.number(
                    "every",
                    defaults.every,
                    n -> n >= 1 && n <= 1e9 && n % 1 == 0,
                    "a whole number of steps, from 1 to 1e9"),
            text.number(
                "density",
                defaults.density,
                p -> p >= 1e-12 && p <= 1,
                "above 0 (at least 1e-12) and at most 1, such as 0.001 or 0.1%"),
            Integer.parseInt(
                text.choice("bits", Integer.toString(defaults.bits), "32", "16", "8", "4", "2")),
            text.number("keep", defaults.keep, k -> k >= 0 && k <= 1, "from 0 to 1"),
            text.number("decay", defaults.decay, d -> d >= 0 && d <= 1, "from 0 to 1"),
            Boolean.parseBoolean(
                text.choice("overlap", Boolean.toString(defaults.overlap), "true", "false")),
            text.number("rate", defaults.rate, r -> r >= 1e-6 && r <= 100, "from 1e-6 to 100"),
            text.number(
                "momentum",
                defaults.momentum,
                m -> m >= 0 && (float) m < 1,
                "at least 0 and below 1"),
            ExchangeMode.parse(text));
    if (spec.density == 1 && spec.decay < 1) {
      throw text.error(
          "decay applies to the top-k residual, which is empty at density=1; lower the density,"
              + " or leave decay out");
    } else if (spec.density == 1 && spec.bits == Float.SIZE && spec.routing != ExchangeMode.AUTO) {
      throw text.error(
          "uncompressed changes use the dense all-reduce, which has no exchange option; leave"
              + " exchange out");
    }
    return spec;
  }

  /**
   * Returns the compression's spec if it is {@code local} or {@code diloco}, and otherwise empty.
   */
  public static Optional<LocalSpec> of(Compression compression) {
    return CodecSpec.parse(compression.toString()) instanceof LocalSpec local
        ? Optional.of(local)
        : Optional.empty();
  }

  /** The compression that is applied to the weight deltas. */
  public Compression deltaCompression() {
    if (density == 1 && bits == Float.SIZE) {
      return Compression.parse("none");
    }
    String codec =
        density < 1
            ? "topk:density=" + SpecText.format(density) + ",bits=" + bits
            : (bits == Short.SIZE ? "bf16" : "int" + bits) + ":feedback=true";
    return Compression.parse(codec + ",exchange=" + routing.specValue());
  }

  @Override
  public Map<String, String> options() {
    Map<String, String> options = new LinkedHashMap<>();
    options.put("every", Integer.toString(every));
    options.put("density", SpecText.format(density));
    options.put("bits", Integer.toString(bits));
    options.put("keep", SpecText.format(keep));
    options.put("decay", SpecText.format(decay));
    options.put("overlap", Boolean.toString(overlap));
    options.put("rate", SpecText.format(rate));
    options.put("momentum", SpecText.format(momentum));
    options.put("exchange", routing.specValue());
    return Collections.unmodifiableMap(options);
  }

  public IllegalArgumentException unsupportedUse(String use, String alternatives) {
    return new IllegalArgumentException(
        String.format(
            Locale.ROOT,
            "the spec %s exchanges changes of the weights, not gradients, so it works only with"
                + " LocalUpdates or a whole model attached to a group; for %s use %s",
            name,
            use,
            alternatives));
  }

  @Override
  public StatelessCodec statelessCodec(Kernels kernels) {
    throw unsupportedUse("a single call", "none, fp16, bf16, int8, int4, int2, sign or lz4");
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice kernels) {
    throw unsupportedUse("gradients", "a codec such as topk, dgc or int8");
  }
}
