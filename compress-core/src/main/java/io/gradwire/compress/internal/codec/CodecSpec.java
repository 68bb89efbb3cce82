package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.spec.SpecText;
import io.gradwire.compress.internal.spec.Spelling;
import java.util.List;
import java.util.Map;

/** A parsed spec: a value that makes codecs. */
public sealed interface CodecSpec permits DenseSpec, Lz4Spec, QuantizedSpec, SparseSpec {
  static CodecSpec parse(String spec) {
    SpecText text = new SpecText(spec);
    List<String> names =
        List.of("none", "topk", "dgc", "fp16", "bf16", "int8", "int4", "int2", "sign", "lz4");
    return switch (text.name()) {
      case "none" -> DenseSpec.parse(text);
      case "topk" -> SparseSpec.parseTopK(text);
      case "dgc" -> SparseSpec.parseDgc(text);
      case "fp16", "bf16", "int8", "int4", "int2", "sign" -> QuantizedSpec.parse(text);
      case "lz4" -> Lz4Spec.parse(text);
      default ->
          throw text.error(
              "there is no codec \"%s\"%s; write name:key=value,... with one of the names %s"
                  .formatted(
                      text.name(), Spelling.hint(text.name(), names), String.join(", ", names)));
    };
  }

  String name();

  Map<String, String> options();

  default String text() {
    return SpecText.format(name(), options());
  }

  /** Whether state that was saved under another spec means the same under this one. */
  default boolean canResume(CodecSpec saved) {
    return name().equals(saved.name());
  }

  /**
   * Makes a codec for single calls, which keep no state.
   *
   * @throws IllegalArgumentException if this spec needs a reducer
   */
  default RunCodec runs(Kernels kernels) {
    throw new IllegalArgumentException(
        name()
            + " keeps state from step to step, so it needs a reducer; for a single call use none,"
            + " fp16, bf16, int8, int4, int2, sign or lz4");
  }

  /** The option {@code exchange}. */
  default Routing routing() {
    return Routing.AUTO;
  }

  /** Makes a compressor with fresh state, which the caller closes. */
  FrameCodec codec(Layout layout, KernelChoice kernels);
}
