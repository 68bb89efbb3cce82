package io.gradwire.compress.internal.codec.elementwise;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Quantizer;
import io.gradwire.compress.internal.spec.SpecText;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;

/**
 * The parsed specs {@code fp16}, {@code bf16}, {@code int8}, {@code int4}, {@code int2} and {@code
 * sign}.
 */
public record QuantizedSpec(Quantizer quantizer, boolean feedback, long seed, ExchangeMode routing)
    implements CodecSpec {
  private static final int DEFAULT_BLOCK = 256;

  public static QuantizedSpec parse(SpecText text) {
    Quantizer.Format format = Quantizer.Format.valueOf(text.name().toUpperCase(Locale.ROOT));
    text.allowOnly(
        new QuantizedSpec(new Quantizer(format, DEFAULT_BLOCK, false), false, 0, ExchangeMode.AUTO)
            .options()
            .keySet());
    double block =
        text.number(
            "block",
            DEFAULT_BLOCK,
            n -> n >= 8 && n <= Quantizer.MAX_BLOCK && n % 8 == 0,
            "a multiple of 8, from 8 to " + Quantizer.MAX_BLOCK);
    String rounding = text.choice("rounding", "nearest", "nearest", "stochastic");
    String feedback =
        text.choice("feedback", Boolean.toString(format.hasBlocks()), "true", "false");
    double seed =
        text.number(
            "seed",
            0,
            s -> s >= 0 && s <= 1e15 && s == Math.rint(s),
            "a whole number, from 0 to 1e15");
    return new QuantizedSpec(
        new Quantizer(format, (int) block, rounding.equals("stochastic")),
        Boolean.parseBoolean(feedback),
        (long) seed,
        ExchangeMode.parse(text));
  }

  @Override
  public String name() {
    return quantizer.format().name().toLowerCase(Locale.ROOT);
  }

  @Override
  public Map<String, String> options() {
    Map<String, String> options = new LinkedHashMap<>();
    boolean blocks = quantizer.format().hasBlocks();
    if (blocks) {
      options.put("block", Integer.toString(quantizer.block()));
    }
    options.put("feedback", Boolean.toString(feedback));
    if (blocks && quantizer.format() != Quantizer.Format.SIGN) {
      options.put("rounding", quantizer.stochastic() ? "stochastic" : "nearest");
      options.put("seed", Long.toString(seed));
    }
    options.put("exchange", routing.specValue());
    return Collections.unmodifiableMap(options);
  }

  @Override
  public StatelessCodec statelessCodec(Kernels kernels) {
    return new QuantizedCodec(kernels, quantizer, seed);
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice choice) {
    Kernels kernels = choice.open();
    return new ElementwiseCodec(
        this, layout, kernels, new QuantizedCodec(kernels, quantizer, seed), feedback);
  }
}
