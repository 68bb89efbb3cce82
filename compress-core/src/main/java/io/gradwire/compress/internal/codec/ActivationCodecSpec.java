package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.internal.codec.elementwise.ElementwiseSpec;
import io.gradwire.compress.internal.kernel.ActivationQuantizationFormat;
import io.gradwire.compress.internal.spec.SpecParser;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The parsed specs {@code aqsgd} and {@code direct}, which compress activations between pipeline
 * stages. Only an activation channel accepts them.
 *
 * @param buffer the type of the per-sample buffers, or null for {@code direct}, which has none
 */
public record ActivationCodecSpec(
    String name,
    Map<String, String> options,
    ActivationQuantizationFormat forward,
    ActivationQuantizationFormat backward,
    @Nullable DataType buffer)
    implements NonGradientSpec {

  static ActivationCodecSpec parse(SpecParser text) {
    int forward = (int) text.wholeNumber("forward", 4, 2, 8);
    int backward = (int) text.wholeNumber("backward", 8, 2, 8);
    int block = ElementwiseSpec.readBlock(text, 128, ActivationQuantizationFormat.MAX_BLOCK);
    DataType buffer = text.name().equals("aqsgd") ? readBuffer(text) : null;
    return new ActivationCodecSpec(
        text.name(),
        text.options(),
        new ActivationQuantizationFormat(forward, block),
        new ActivationQuantizationFormat(backward, block),
        buffer);
  }

  private static DataType readBuffer(SpecParser text) {
    return switch (text.choice("buffer", "fp32", "fp32", "fp16", "bf16")) {
      case "fp16" -> DataType.FLOAT16;
      case "bf16" -> DataType.BFLOAT16;
      default -> DataType.FLOAT32;
    };
  }

  @Override
  public String purpose() {
    return name
        + " compresses the activations between pipeline stages, so it needs an ActivationChannel or"
        + " a Pipeline";
  }
}
