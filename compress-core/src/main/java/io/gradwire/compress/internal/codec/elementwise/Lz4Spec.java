package io.gradwire.compress.internal.codec.elementwise;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.spec.SpecText;
import java.util.List;
import java.util.Map;

/** The parsed spec {@code lz4}. */
public record Lz4Spec(ExchangeMode routing) implements CodecSpec {
  public static Lz4Spec parse(SpecText text) {
    text.allowOnly(List.of("exchange"));
    return new Lz4Spec(ExchangeMode.parse(text));
  }

  @Override
  public String name() {
    return "lz4";
  }

  @Override
  public Map<String, String> options() {
    return Map.of("exchange", routing.specValue());
  }

  @Override
  public StatelessCodec statelessCodec(Kernels kernels) {
    return new Lz4Codec(kernels);
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice choice) {
    Kernels kernels = choice.open();
    return new ElementwiseCodec(this, layout, kernels, new Lz4Codec(kernels), false);
  }
}
