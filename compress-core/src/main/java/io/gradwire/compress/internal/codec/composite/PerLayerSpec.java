package io.gradwire.compress.internal.codec.composite;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.NonGradientSpec;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.spec.GlobPattern;
import io.gradwire.compress.internal.spec.NameSuggestions;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * A base codec plus rules that assign some parts to other codecs: {@code int8; *norm*=none}. Each
 * compressed part uses the first rule that matches its name. The name and the options are those of
 * the base codec.
 *
 * <p>The result of {@code dgc} already includes momentum, and an optimizer applies momentum to all
 * parts or to none. So {@code dgc} can be combined only with {@code dgc} at the same momentum, and
 * with {@code none}, whose parts it sends uncompressed with the momentum applied.
 */
public record PerLayerSpec(CodecSpec base, List<Rule> rules) implements CodecSpec {
  private static final int MAX_RULES = 64;
  private static final int NAMES_SHOWN = 8;
  private static final List<String> MOMENTUM_OPTIONS = List.of("momentum", "nesterov");

  /** A pattern for part names, and the codec for the parts that match. */
  public record Rule(GlobPattern glob, CodecSpec spec) {
    String text() {
      return glob.text() + "=" + spec.text();
    }
  }

  public static CodecSpec parse(String spec) {
    String[] clauses = spec.split(";", MAX_RULES + 2);
    CodecSpec result = CodecSpec.parse(clauses[0]);
    for (int i = 1; i < clauses.length; i++) {
      String[] halves = clauses[i].split("=", 2);
      if (halves.length < 2 || halves[0].isBlank()) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "compression \"%.300s\": \"%.100s\" is not a rule; write codec; pattern=codec, such"
                    + " as int8; *norm*=none",
                spec,
                clauses[i].strip()));
      }
      checkRuleCount(i);
      result = add(result, new GlobPattern(halves[0].strip()), CodecSpec.parse(halves[1].strip()));
    }
    return result;
  }

  private static void checkRuleCount(int rules) {
    if (rules > MAX_RULES) {
      throw new IllegalArgumentException(
          "a compression has at most "
              + MAX_RULES
              + " rules; combine some with the wildcards * and ?");
    }
  }

  /** Returns the spec with one more rule at the end. */
  public static PerLayerSpec add(CodecSpec spec, GlobPattern glob, CodecSpec other) {
    if (other instanceof PerLayerSpec) {
      throw new IllegalArgumentException(
          "the codec of the rule for "
              + glob.text()
              + " has rules of its own; add those one by one");
    }
    // Under local updates, a rule's codec compresses the changes of its parts.
    for (CodecSpec either : spec instanceof LocalSgdSpec ? List.of(other) : List.of(spec, other)) {
      if (either instanceof NonGradientSpec unsupported) {
        throw unsupported.unsupportedUse("rules", "codecs such as none, topk or int8");
      }
    }
    PerLayerSpec old =
        spec instanceof PerLayerSpec perLayer ? perLayer : new PerLayerSpec(spec, List.of());
    checkRuleCount(old.rules.size() + 1);
    Rule rule = new Rule(glob, withBaseMomentum(old.base, new Rule(glob, other)));
    return new PerLayerSpec(old.base, Stream.concat(old.rules.stream(), Stream.of(rule)).toList());
  }

  private static boolean isDgc(CodecSpec spec) {
    return spec.name().equals("dgc");
  }

  private static CodecSpec withBaseMomentum(CodecSpec base, Rule rule) {
    if (isDgc(base) != isDgc(rule.spec) && !rule.spec.isUncompressed()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the rule %s=%s cannot follow %s: dgc applies momentum itself and the other codec"
                  + " leaves it to the optimizer; start with dgc and use only dgc and none in its"
                  + " rules, or use topk in its place",
              rule.glob.text(),
              rule.spec.name(),
              base.name()));
    }
    CodecSpec spec = rule.spec;
    for (String option : isDgc(spec) ? MOMENTUM_OPTIONS : List.<String>of()) {
      String shared = requireNonNull(base.options().get(option));
      String own = spec.options().get(option);
      if (!shared.equals(own) && !"auto".equals(own)) {
        throw new IllegalArgumentException(
            String.format(
                Locale.ROOT,
                "the rule for %s has %s=%s, but all parts share the first codec's, which is %s; set"
                    + " it only on the first codec",
                rule.glob.text(),
                option,
                own,
                shared));
      }
      spec = spec.with(option, shared);
    }
    return spec;
  }

  @Override
  public String name() {
    return base.name();
  }

  @Override
  public Map<String, String> options() {
    return base.options();
  }

  @Override
  public CodecSpec with(String option, String value) {
    CodecSpec result = base.with(option, value);
    for (Rule rule : rules) {
      CodecSpec spec = rule.spec;
      for (String shared : isDgc(spec) ? MOMENTUM_OPTIONS : List.<String>of()) {
        spec = spec.with(shared, "auto");
      }
      result = add(result, rule.glob, spec);
    }
    return result;
  }

  @Override
  public String text() {
    return base.text()
        + rules.stream().map(rule -> "; " + rule.text()).collect(Collectors.joining());
  }

  @Override
  public boolean canResume(CodecSpec saved) {
    return saved instanceof PerLayerSpec other
        && base.canResume(other.base)
        && rules.size() == other.rules.size()
        && IntStream.range(0, rules.size())
            .allMatch(i -> rules.get(i).spec.canResume(other.rules.get(i).spec));
  }

  @Override
  public StatelessCodec statelessCodec(Kernels kernels) {
    throw new IllegalArgumentException(
        "rules name the parts of a layout, so they need a reducer; for a single call use one"
            + " codec");
  }

  @Override
  public ExchangePattern routing() {
    return base.routing();
  }

  @Override
  public boolean isUncompressed() {
    return false;
  }

  @Override
  public boolean needsReducer() {
    return base.needsReducer() || rules.stream().anyMatch(rule -> rule.spec.needsReducer());
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice choice, int worldSize) {
    List<List<Layout.Part>> groups = new ArrayList<>();
    IntStream.rangeClosed(0, rules.size()).forEach(number -> groups.add(new ArrayList<>()));
    Set<Layout.Part> sentDense = new HashSet<>();
    BitSet used = new BitSet();
    for (Layout.Part part : layout.parts()) {
      int number = ruleNumber(part);
      used.set(number);
      if (part.kind() == Layout.Kind.FROZEN) {
        continue;
      }
      if (part.kind() != Layout.Kind.COMPRESSED) {
        number = 0;
      } else if (isDgc(base) && !isDgc(specOf(number))) {
        sentDense.add(part);
        number = 0;
      }
      groups.get(number).add(part);
    }
    if (used.nextClearBit(1) <= rules.size()) {
      throw unusedRuleError(rules.get(used.nextClearBit(1) - 1), layout);
    }
    List<SubCodec> subCodecs = new ArrayList<>();
    for (int number = 0; number < groups.size(); number++) {
      CodecSpec spec = specOf(number);
      subCodecs.add(
          SubCodec.of(
              number,
              layout,
              groups.get(number),
              part -> sentDense.contains(part) ? Layout.Kind.DENSE : part.kind(),
              parts -> spec.codec(parts, choice, worldSize)));
    }
    return new CompositeCodec(this, layout, choice, subCodecs);
  }

  /** Whether a part goes to a rule's codec, and not to the base codec. */
  public boolean hasRuleFor(Layout.Part part) {
    return part.kind() == Layout.Kind.COMPRESSED && ruleNumber(part) > 0;
  }

  /** The number of the first rule that matches a part, counted from 1, or 0 for the base codec. */
  private int ruleNumber(Layout.Part part) {
    return 1
        + IntStream.range(0, rules.size())
            .filter(i -> rules.get(i).glob.matches(part.name()))
            .findFirst()
            .orElse(-1);
  }

  private CodecSpec specOf(int number) {
    return number == 0 ? base : rules.get(number - 1).spec;
  }

  private static IllegalArgumentException unusedRuleError(Rule rule, Layout layout) {
    String pattern = rule.glob.text();
    List<String> names = layout.parts().stream().map(Layout.Part::name).toList();
    if (names.stream().anyMatch(rule.glob::matches)) {
      return new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the rule for %s is never used, because earlier rules take all the parts that it"
                  + " matches; put it before them",
              pattern));
    }
    String hint =
        names.stream()
            .filter(rule.glob::nearlyMatches)
            .findFirst()
            .map(name -> " (did you mean " + name + "?)")
            .orElse(NameSuggestions.hint(pattern, names));
    return new IllegalArgumentException(
        String.format(
            Locale.ROOT,
            "the rule for %s matches no part%s; a pattern must match a whole name and is"
                + " case-sensitive, and the parts are %s%s",
            pattern,
            hint,
            String.join(", ", names.subList(0, Math.min(NAMES_SHOWN, names.size()))),
            names.size() > NAMES_SHOWN ? " and " + (names.size() - NAMES_SHOWN) + " more" : ""));
  }
}
