package io.gradwire.server.internal.config;

import io.gradwire.compress.internal.spec.NameSuggestions;
import io.gradwire.compress.internal.spec.SpecParser;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Stream;

/**
 * The parsed update rule that a server applies to pushes, such as {@code adam:rate=0.001}.
 *
 * @param momentum the momentum, or Adam's beta1
 * @param beta2 Adam's beta2
 */
public record UpdateRuleSpec(
    Kind kind, double rate, double momentum, boolean nesterov, double beta2, double epsilon) {
  /**
   * The largest learning rate. Together with the limit on pushed values, it keeps every update
   * finite.
   */
  public static final float MAX_RATE = 1e6f;

  /** The largest magnitude of a tensor's initial values. */
  public static final float MAX_VALUE = 1e24f;

  /** The kinds of rule, each with the number of tensor-sized arrays in its state. */
  public enum Kind {
    MEAN(1),
    SUM(0),
    SGD(0),
    MOMENTUM(1),
    ADAM(2);

    final int stateCopies;

    Kind(int stateCopies) {
      this.stateCopies = stateCopies;
    }
  }

  public static UpdateRuleSpec parse(String spec) {
    SpecParser text = new SpecParser("rule", spec);
    List<String> names = Stream.of(Kind.values()).map(UpdateRuleSpec::nameOf).toList();
    if (!names.contains(text.name())) {
      throw text.error(
          "there is no such rule"
              + NameSuggestions.hint(text.name(), names)
              + "; use one of "
              + String.join(", ", names));
    }
    Kind kind = Kind.values()[names.indexOf(text.name())];
    text.allowOnly(new UpdateRuleSpec(kind, 0, 0, false, 0, 0).options().keySet());
    boolean adam = kind == Kind.ADAM;
    return new UpdateRuleSpec(
        kind,
        text.number("rate", adam ? 0.001 : 0.01, UpdateRuleSpec::isRate, "from 0 to 1e6"),
        text.number(
            adam ? "beta1" : "momentum", 0.9, UpdateRuleSpec::isDecay, "from 0 to 0.999999"),
        Boolean.parseBoolean(text.choice("nesterov", "false", "true", "false")),
        text.number("beta2", 0.999, UpdateRuleSpec::isDecay, "from 0 to 0.999999"),
        text.number("epsilon", 1e-8, e -> e >= 1e-12 && e <= 1, "from 1e-12 to 1"));
  }

  public static boolean isRate(double rate) {
    return rate >= 0 && rate <= MAX_RATE;
  }

  private static boolean isDecay(double decay) {
    return decay >= 0 && decay <= 0.999999;
  }

  private static String nameOf(Kind kind) {
    return kind.name().toLowerCase(Locale.ROOT);
  }

  /** Whether the rule treats pushes as gradients, and so has a learning rate. */
  public boolean isOptimizer() {
    return kind != Kind.MEAN && kind != Kind.SUM;
  }

  /** The largest magnitude that a client may push. */
  public float maxPushed() {
    return isOptimizer() ? 1e12f : MAX_VALUE;
  }

  /**
   * The largest magnitude that a server applies. It leaves headroom for residuals, and Adam can
   * square it without overflow.
   */
  public float maxApplied() {
    return maxPushed() * 1e6f;
  }

  private Map<String, String> options() {
    Map<String, String> options = new LinkedHashMap<>();
    if (isOptimizer()) {
      options.put("rate", SpecParser.format(rate));
    }
    if (kind == Kind.MOMENTUM) {
      options.put("momentum", SpecParser.format(momentum));
      options.put("nesterov", Boolean.toString(nesterov));
    } else if (kind == Kind.ADAM) {
      options.put("beta1", SpecParser.format(momentum));
      options.put("beta2", SpecParser.format(beta2));
      options.put("epsilon", SpecParser.format(epsilon));
    }
    return options;
  }

  @Override
  public String toString() {
    return SpecParser.format(nameOf(kind), options());
  }
}
