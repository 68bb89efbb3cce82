package io.gradwire.server.internal.config;

import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.ActivationCodecSpec;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.composite.PerLayerSpec;
import io.gradwire.compress.internal.codec.sparse.SparseSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.spec.SpecParser;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;

/**
 * Checks which codecs work with parameter servers, derives the default pull codec from the push
 * codec, and creates the codec for a range.
 */
public final class ServerCodecs {
  private ServerCodecs() {}

  public static CodecSpec specOf(Compression compression) {
    return CodecSpec.parse(compression.toString());
  }

  private static Stream<CodecSpec> allSpecs(CodecSpec spec) {
    return spec instanceof PerLayerSpec ruled
        ? Stream.concat(
            Stream.of(ruled.base()), ruled.rules().stream().map(PerLayerSpec.Rule::spec))
        : Stream.of(spec);
  }

  private static Compression mapSpecs(Compression compression, UnaryOperator<CodecSpec> change) {
    CodecSpec spec = specOf(compression);
    CodecSpec result = change.apply(spec instanceof PerLayerSpec ruled ? ruled.base() : spec);
    if (spec instanceof PerLayerSpec ruled) {
      for (PerLayerSpec.Rule rule : ruled.rules()) {
        result = PerLayerSpec.add(result, rule.glob(), change.apply(rule.spec()));
      }
    }
    return Compression.parse(result.text());
  }

  /** Refuses a codec that cannot compress a range into a self-contained frame. */
  public static Compression requireSupported(Compression compression) {
    CodecSpec spec = specOf(compression);
    Optional<LocalSgdSpec> local = LocalSgdSpec.of(compression);
    if (local.isPresent()) {
      throw local.get().unsupportedUse("parameter servers", "a codec such as topk, dgc or int8");
    }
    if (spec.needsReducer() || spec instanceof ActivationCodecSpec) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s needs an exchange of its own, which a parameter server does not make; use a codec"
                  + " such as topk, dgc or int8",
              compression));
    }
    if (spec instanceof PerLayerSpec && clips(spec)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%s clips each codec's parts by their norm, which servers split; clip the gradient in"
                  + " the framework",
              compression));
    }
    return compression;
  }

  private static boolean clips(CodecSpec spec) {
    return allSpecs(spec).anyMatch(each -> each instanceof SparseSpec sparse && sparse.clip() > 0);
  }

  /** Checks a codec for use in pulls, and turns on error feedback wherever that is an option. */
  public static Compression forPulls(Compression compression) {
    CodecSpec spec = specOf(requireSupported(compression));
    if (spec.name().equals("dgc") || clips(spec)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "pulls cannot use %s, since momentum and clipping would change the tensor; use topk"
                  + " without clip",
              compression));
    }
    return mapSpecs(
        compression,
        each -> each.options().containsKey("feedback") ? each.with("feedback", "true") : each);
  }

  /**
   * Derives the default pull codec from the push codec. Under sync the density is doubled, because
   * a round's mean has more nonzero entries than one push.
   */
  public static Compression defaultPullCodec(Compression pushes, ConsistencyMode consistency) {
    return forPulls(withoutMomentum(pushes, consistency.isSync() ? 2 : 1));
  }

  /**
   * Replaces {@code dgc} with {@code topk}, removes clipping, and multiplies the density by a
   * factor.
   */
  public static Compression withoutMomentum(Compression compression, int densityFactor) {
    return mapSpecs(
        compression,
        spec -> {
          if (!(spec instanceof SparseSpec sparse)) {
            return spec;
          }
          Map<String, String> options = new LinkedHashMap<>(spec.options());
          options.keySet().retainAll(Set.of("bits", "warmup", "scope"));
          options.put("density", SpecParser.format(Math.min(1, densityFactor * sparse.density())));
          return CodecSpec.parse(SpecParser.format("topk", options));
        });
  }

  /** The clipping limit for the norm of the whole gradient, or 0 for none. */
  public static double clipLimit(Compression compression) {
    return specOf(compression) instanceof SparseSpec sparse ? sparse.clip() : 0;
  }

  /**
   * Creates the codec for one range. It does not clip, because it sees only part of the gradient.
   */
  public static StatefulCodec open(
      Compression compression, ServerShardRange range, KernelChoice kernels) {
    return specOf(clipLimit(compression) > 0 ? compression.with("clip", "off") : compression)
        .codec(range.layout(), kernels);
  }
}
