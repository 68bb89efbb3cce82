package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.sparse.SparseSpec;
import io.gradwire.compress.internal.spec.SpecParser;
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
public record LocalSgdSpec(
    String name,
    Map<String, String> options,
    int every,
    double density,
    int bits,
    double keep,
    double decay,
    boolean overlap,
    double rate,
    double momentum)
    implements NonGradientSpec {

  static LocalSgdSpec parse(SpecParser text) {
    boolean diloco = text.name().equals("diloco");
    int every = (int) text.wholeNumber("every", diloco ? 500 : 1, 1, 1_000_000_000);
    double density = SparseSpec.readDensity(text, diloco ? 1 : 0.002);
    int bits = SparseSpec.readBits(text, diloco ? 32 : 4);
    double keep = text.number("keep", diloco ? 0 : 1, k -> k >= 0 && k <= 1, "from 0 to 1");
    double decay = text.number("decay", 1, d -> d >= 0 && d <= 1, "from 0 to 1");
    boolean overlap = text.flag("overlap", !diloco);
    double rate =
        text.number("rate", diloco ? 0.7 : 1.4, r -> r >= 1e-6 && r <= 100, "from 1e-6 to 100");
    double momentum =
        text.number(
            "momentum", diloco ? 0.9 : 0, m -> m >= 0 && (float) m < 1, "at least 0 and below 1");
    String exchange = ExchangePattern.readOption(text);
    Map<String, String> options = text.options();
    if (density == 1 && decay < 1) {
      throw text.error(
          "decay applies to the top-k residual, which is empty at density=1; lower the density,"
              + " or leave decay out");
    } else if (density == 1 && bits == Float.SIZE && !exchange.equals("auto")) {
      throw text.error(
          "uncompressed changes use the dense all-reduce, which has no exchange option; leave"
              + " exchange out");
    }
    return new LocalSgdSpec(
        text.name(), options, every, density, bits, keep, decay, overlap, rate, momentum);
  }

  /**
   * Returns the compression's spec if it is {@code local} or {@code diloco}, and otherwise empty.
   */
  public static Optional<LocalSgdSpec> of(Compression compression) {
    return CodecSpec.parse(compression.toString()) instanceof LocalSgdSpec local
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
            ? "topk:density=" + SpecParser.format(density) + ",bits=" + bits
            : (bits == Short.SIZE ? "bf16" : "int" + bits) + ":feedback=true";
    return Compression.parse(codec + ",exchange=" + options.get("exchange"));
  }

  @Override
  public String purpose() {
    return "the spec "
        + name
        + " exchanges changes of the weights, not gradients, so it works only with LocalUpdates or"
        + " a whole model attached to a group";
  }
}
