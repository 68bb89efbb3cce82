package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.composite.CodecProviderRegistry;
import io.gradwire.compress.internal.codec.composite.LowRankSpec;
import io.gradwire.compress.internal.codec.composite.PerLayerSpec;
import io.gradwire.compress.internal.codec.elementwise.ElementwiseSpec;
import io.gradwire.compress.internal.codec.sparse.SparseSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.spec.SpecParser;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * A parsed, immutable compression spec that creates codecs. {@code Compression} is its public face.
 */
public interface CodecSpec {
  List<String> BUILT_IN =
      List.of(
          "none",
          "topk",
          "dgc",
          "fp16",
          "bf16",
          "int8",
          "int4",
          "int2",
          "sign",
          "lz4",
          "powersgd",
          "local",
          "diloco",
          "sparseloco",
          "streaming",
          "aqsgd",
          "direct");

  static CodecSpec parse(String spec) {
    if (spec.contains(";")) {
      return PerLayerSpec.parse(spec);
    }
    SpecParser text = new SpecParser(spec);
    CodecProviderRegistry.warnOnce();
    return switch (text.name()) {
      case "none", "lz4" -> ElementwiseSpec.parseLossless(text);
      case "fp16", "bf16", "int8", "int4", "int2", "sign" -> ElementwiseSpec.parseQuantized(text);
      case "topk", "dgc" -> SparseSpec.parse(text);
      case "powersgd" -> LowRankSpec.parse(text);
      case "local", "diloco", "sparseloco", "streaming" -> LocalSgdSpec.parse(text);
      case "aqsgd", "direct" -> ActivationCodecSpec.parse(text);
      default -> new CodecProviderRegistry().parse(text);
    };
  }

  String name();

  /** Every option, defaults included. Frames and checkpoints depend on their order and spelling. */
  Map<String, String> options();

  default String text() {
    return SpecParser.format(name(), options());
  }

  /** Returns a copy with one option replaced. */
  default CodecSpec with(String option, String value) {
    Map<String, String> options = new LinkedHashMap<>(options());
    options.put(option, value);
    return parse(SpecParser.format(name(), options));
  }

  /** Whether this is the spec {@code none}, without rules. */
  default boolean isUncompressed() {
    return name().equals("none");
  }

  /** Whether a step takes more than one exchange, and so cannot be encoded as a single frame. */
  default boolean needsReducer() {
    return false;
  }

  /** Throws if the spec {@link #needsReducer}. */
  default void requireCompressor() {
    if (needsReducer()) {
      throw new IllegalArgumentException(
          "powersgd sums one factor over the group before it computes the other, so it needs a"
              + " reducer; call Communicator.reducer, or use topk or int8 for a frame on its own");
    }
  }

  /** Whether this spec can continue from state that was saved under another spec. */
  default boolean canResume(CodecSpec saved) {
    return name().equals(saved.name());
  }

  /** The value of the option {@code exchange}. */
  default ExchangePattern routing() {
    return switch (options().getOrDefault("exchange", "auto")) {
      case "gather" -> ExchangePattern.GATHER;
      case "owners" -> ExchangePattern.OWNERS;
      default -> ExchangePattern.AUTO;
    };
  }

  /**
   * Creates a stateless codec, for a single collective call.
   *
   * @throws IllegalArgumentException if this spec needs a reducer
   */
  default StatelessCodec statelessCodec(Kernels kernels) {
    throw new IllegalArgumentException(
        name()
            + " keeps state from step to step, so it needs a reducer; for a single call use none,"
            + " fp16, bf16, int8, int4, int2, sign or lz4");
  }

  /** Creates a codec with fresh state, whose chunks suit this world size. The caller closes it. */
  StatefulCodec codec(Layout layout, KernelChoice choice, int worldSize);

  /** Creates a codec for a worker that sends whole frames. */
  default StatefulCodec codec(Layout layout, KernelChoice choice) {
    return codec(layout, choice, 1);
  }
}
