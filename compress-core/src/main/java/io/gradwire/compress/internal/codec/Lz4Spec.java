package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.spec.SpecText;
import java.util.List;
import java.util.Map;

/** The parsed spec {@code lz4}. */
public record Lz4Spec(Routing routing) implements CodecSpec {
  static Lz4Spec parse(SpecText text) {
    text.allowOnly(List.of("exchange"));
    return new Lz4Spec(Routing.parse(text));
  }

  @Override
  public String name() {
    return "lz4";
  }

  @Override
  public Map<String, String> options() {
    return Map.of("exchange", routing.word());
  }

  @Override
  public RunCodec runs(Kernels kernels) {
    return new Lz4Runs(kernels);
  }

  @Override
  public FrameCodec codec(Layout layout, KernelChoice choice) {
    Kernels kernels = choice.open();
    return new PiecewiseCodec(this, layout, kernels, new Lz4Runs(kernels), false);
  }
}
