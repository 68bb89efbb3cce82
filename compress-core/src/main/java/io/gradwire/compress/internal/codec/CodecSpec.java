package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.composite.CodecProviderRegistry;
import io.gradwire.compress.internal.codec.composite.LowRankSpec;
import io.gradwire.compress.internal.codec.composite.PerLayerSpec;
import io.gradwire.compress.internal.codec.elementwise.DenseSpec;
import io.gradwire.compress.internal.codec.elementwise.Lz4Spec;
import io.gradwire.compress.internal.codec.elementwise.QuantizedSpec;
import io.gradwire.compress.internal.codec.sparse.SparseSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.spec.SpecText;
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
          "aqsgd",
          "direct");

  static CodecSpec parse(String spec) {
    if (spec.contains(";")) {
      return PerLayerSpec.parse(spec);
    }
    SpecText text = new SpecText(spec);
    CodecProviderRegistry.warnOnce();
    return switch (text.name()) {
      case "none" -> DenseSpec.parse(text);
      case "topk" -> SparseSpec.parseTopK(text);
      case "dgc" -> SparseSpec.parseDgc(text);
      case "fp16", "bf16", "int8", "int4", "int2", "sign" -> QuantizedSpec.parse(text);
      case "lz4" -> Lz4Spec.parse(text);
      case "powersgd" -> LowRankSpec.parse(text);
      case "local", "diloco" -> LocalSpec.parse(text);
      case "aqsgd", "direct" -> ActivationCodecSpec.parse(text);
      default -> new CodecProviderRegistry().parse(text);
    };
  }

  String name();

  Map<String, String> options();

  default String text() {
    return SpecText.format(name(), options());
  }

  /** Returns a copy with one option replaced. */
  default CodecSpec with(String option, String value) {
    Map<String, String> options = new LinkedHashMap<>(options());
    options.put(option, value);
    return parse(SpecText.format(name(), options));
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

  /** The value of the option {@code exchange}. */
  default ExchangeMode routing() {
    return ExchangeMode.AUTO;
  }

  /** Creates a compressor with fresh state. The caller closes it. */
  StatefulCodec codec(Layout layout, KernelChoice kernels);
}
