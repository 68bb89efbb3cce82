package io.gradwire.compress.internal.codec.elementwise;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Quantizer;
import io.gradwire.compress.internal.spec.SpecParser;
import java.util.Locale;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * The parsed specs of the codecs that send every element: {@code none}, {@code lz4}, {@code fp16},
 * {@code bf16}, {@code int8}, {@code int4}, {@code int2} and {@code sign}.
 *
 * @param quantizer null for the two lossless codecs
 */
public record ElementwiseSpec(
    String name,
    Map<String, String> options,
    @Nullable Quantizer quantizer,
    boolean feedback,
    long seed)
    implements CodecSpec {
  private static final int DEFAULT_BLOCK = 256;

  public static ElementwiseSpec parseLossless(SpecParser text) {
    if (text.name().equals("lz4")) {
      ExchangePattern.readOption(text);
    }
    return new ElementwiseSpec(text.name(), text.options(), null, false, 0);
  }

  public static ElementwiseSpec parseQuantized(SpecParser text) {
    Quantizer.Format format = Quantizer.Format.valueOf(text.name().toUpperCase(Locale.ROOT));
    int block =
        format.hasBlocks() ? readBlock(text, DEFAULT_BLOCK, Quantizer.MAX_BLOCK) : DEFAULT_BLOCK;
    boolean feedback = text.flag("feedback", format.hasBlocks());
    boolean stochastic = false;
    long seed = 0;
    if (format.hasBlocks() && format != Quantizer.Format.SIGN) {
      stochastic = text.choice("rounding", "nearest", "nearest", "stochastic").equals("stochastic");
      seed = text.wholeNumber("seed", 0, 0, (long) 1e15);
    }
    ExchangePattern.readOption(text);
    return new ElementwiseSpec(
        text.name(), text.options(), new Quantizer(format, block, stochastic), feedback, seed);
  }

  /** Reads the number of elements that share a quantization step. */
  public static int readBlock(SpecParser text, int fallback, int max) {
    String allowed = "a multiple of 8, from 8 to " + max;
    return (int) text.number("block", fallback, n -> n >= 8 && n <= max && n % 8 == 0, allowed);
  }

  @Override
  public StatelessCodec statelessCodec(Kernels kernels) {
    if (quantizer != null) {
      return new QuantizedCodec(kernels, quantizer, seed);
    }
    return isUncompressed() ? new RawCodec(kernels) : new Lz4Codec(kernels);
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice choice, int worldSize) {
    return new ElementwiseCodec(this, layout, choice, worldSize);
  }
}
