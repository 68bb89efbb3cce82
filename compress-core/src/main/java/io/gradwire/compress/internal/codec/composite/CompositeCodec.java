package io.gradwire.compress.internal.codec.composite;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.ChunkedStep;
import io.gradwire.compress.internal.codec.CodecIdentity;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangeMode;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.elementwise.DenseSpec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;
import java.util.function.Predicate;

/**
 * Combines several sub-codecs, each of which handles its own parts of a layout. Per-layer rules,
 * PowerSGD and custom codecs use it. Frozen parts belong to no sub-codec.
 */
final class CompositeCodec extends StatefulCodec {
  private final ExchangeMode routing;
  private final List<SubCodec> subCodecs;

  CompositeCodec(CodecSpec spec, Layout layout, KernelChoice choice, List<SubCodec> subCodecs) {
    super(spec, layout, choice.open());
    this.subCodecs = subCodecs;
    routing = spec.routing();
    keepState(new CodecIdentity(spec, layout), stepCount());
    subCodecs.forEach(this::keepState);
  }

  /**
   * Uses one codec for the compressed parts that match a predicate, and sends all other parts
   * uncompressed.
   */
  static CompositeCodec withRestUncompressed(
      CodecSpec spec,
      Layout layout,
      KernelChoice choice,
      Predicate<Layout.Part> accepts,
      Function<Layout, StatefulCodec> codec) {
    List<Layout.Part> accepted = new ArrayList<>();
    List<Layout.Part> rest = new ArrayList<>();
    for (Layout.Part part : layout.parts()) {
      if (part.kind() != Layout.Kind.FROZEN) {
        (part.kind() == Layout.Kind.COMPRESSED && accepts.test(part) ? accepted : rest).add(part);
      }
    }
    return new CompositeCodec(
        spec,
        layout,
        choice,
        List.of(
            SubCodec.of(0, layout, accepted, Layout.Part::kind, codec),
            SubCodec.of(
                1,
                layout,
                rest,
                Layout.Part::kind,
                exact -> new DenseSpec().codec(exact, choice))));
  }

  @Override
  protected ChunkedStep createChunkedStep(int worldSize) {
    return new CompositeStep(this, subCodecs, routing, worldSize);
  }

  @Override
  public boolean keepsResidual() {
    return subCodecs.stream().anyMatch(subCodec -> subCodec.codec().keepsResidual());
  }

  @Override
  public void checkGradient(Tensor gradient, ChunkedStep.StepParams params) {
    checkTensor(gradient);
    subCodecs.forEach(
        subCodec -> subCodec.codec().checkGradient(subCodec.parts().view(gradient), params));
  }

  @Override
  public double residualSumOfSquares() {
    return subCodecs.stream()
        .mapToDouble(subCodec -> subCodec.codec().residualSumOfSquares())
        .sum();
  }

  @Override
  public void close() {
    subCodecs.forEach(subCodec -> subCodec.codec().close());
    super.close();
  }
}
