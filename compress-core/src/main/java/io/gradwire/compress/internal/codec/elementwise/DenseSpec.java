package io.gradwire.compress.internal.codec.elementwise;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.StatelessCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.spec.SpecText;
import java.util.List;
import java.util.Map;

/** The parsed spec {@code none}, which sends tensors uncompressed. */
public record DenseSpec() implements CodecSpec {
  public static DenseSpec parse(SpecText text) {
    text.allowOnly(List.of());
    return new DenseSpec();
  }

  @Override
  public String name() {
    return "none";
  }

  @Override
  public Map<String, String> options() {
    return Map.of();
  }

  @Override
  public StatelessCodec statelessCodec(Kernels kernels) {
    return new RawCodec(kernels);
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice choice) {
    Kernels kernels = choice.open();
    return new ElementwiseCodec(this, layout, kernels, new RawCodec(kernels), false);
  }
}
