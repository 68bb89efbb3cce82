package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.kernel.DeltaFormat;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.spec.SpecText;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The parsed specs {@code aqsgd} and {@code direct}, which compress activations between pipeline
 * stages. Only an activation channel accepts them.
 *
 * @param buffer the type of the per-sample buffers, or null for {@code direct}, which has none
 */
public record ActivationCodecSpec(
    DeltaFormat forward, DeltaFormat backward, @Nullable DataType buffer) implements CodecSpec {
  /** In the order of {@link FrameHeader#TYPES}. */
  private static final List<String> TYPE_NAMES = List.of("fp32", "fp16", "bf16");

  static ActivationCodecSpec parse(SpecText text) {
    boolean buffered = text.name().equals("aqsgd");
    text.allowOnly(
        buffered
            ? List.of("forward", "backward", "block", "buffer")
            : List.of("forward", "backward", "block"));
    int block =
        (int)
            text.number(
                "block",
                128,
                n -> n >= 8 && n <= DeltaFormat.MAX_BLOCK && n % 8 == 0,
                "a multiple of 8 up to " + DeltaFormat.MAX_BLOCK);
    String typeName = text.choice("buffer", "fp32", TYPE_NAMES.toArray(String[]::new));
    return new ActivationCodecSpec(
        new DeltaFormat(parseBits(text, "forward", 4), block),
        new DeltaFormat(parseBits(text, "backward", 8), block),
        buffered ? FrameHeader.TYPES.get(TYPE_NAMES.indexOf(typeName)) : null);
  }

  private static int parseBits(SpecText text, String key, int fallback) {
    return (int)
        text.number(
            key,
            fallback,
            n -> n >= 2 && n <= 8 && n % 1 == 0,
            "a whole number of bits from 2 to 8");
  }

  @Override
  public String name() {
    return buffer == null ? "direct" : "aqsgd";
  }

  @Override
  public Map<String, String> options() {
    Map<String, String> options = new LinkedHashMap<>();
    options.put("forward", Integer.toString(forward.bits()));
    options.put("backward", Integer.toString(backward.bits()));
    options.put("block", Integer.toString(forward.block()));
    if (buffer != null) {
      options.put("buffer", TYPE_NAMES.get(FrameHeader.TYPES.indexOf(buffer)));
    }
    return Collections.unmodifiableMap(options);
  }

  /** Creates the error for using this spec for {@code use}, and suggests the alternatives. */
  public IllegalArgumentException unsupportedUse(String use, String alternatives) {
    return new IllegalArgumentException(
        String.format(
            Locale.ROOT,
            "%s compresses the activations between pipeline stages, so it needs an"
                + " ActivationChannel or a Pipeline; for %s use %s",
            name(),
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
