package io.gradwire.compress.internal.codec.composite;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecCheckpointHeader;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.ExchangePattern;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.sparse.SparseDeltaCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Function;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * Combines several sub-codecs, each of which handles its own parts of a layout. Per-layer rules,
 * PowerSGD and custom codecs use it. Frozen parts belong to no sub-codec.
 */
final class CompositeCodec extends StatefulCodec {
  private final List<SubCodec> subCodecs;
  private final List<ExchangePattern> routings = new ArrayList<>();

  /** The spec's routing applies to the chunks whose own codec has the routing {@code AUTO}. */
  CompositeCodec(CodecSpec spec, Layout layout, KernelChoice choice, List<SubCodec> subCodecs) {
    super(spec, layout, choice);
    this.subCodecs = subCodecs;
    keepState(new CodecCheckpointHeader(spec, layout), stepCount);
    // A codec that cannot merge does not prevent merging the uncompressed parts beside it.
    ExchangePattern inherited =
        spec.routing() == ExchangePattern.UNMERGED ? ExchangePattern.AUTO : spec.routing();
    for (SubCodec sub : subCodecs) {
      keepState(sub);
      chunks.addAll(sub.codec().chunks());
      for (int chunk = 0; chunk < sub.codec().chunks().size(); chunk++) {
        ExchangePattern own = sub.codec().routing(chunk);
        routings.add(own == ExchangePattern.AUTO ? inherited : own);
      }
    }
  }

  /**
   * Uses one codec for the compressed parts that match a predicate, and sends all other parts
   * uncompressed.
   */
  static CompositeCodec withRestUncompressed(
      CodecSpec spec,
      Layout layout,
      KernelChoice choice,
      int worldSize,
      Predicate<Layout.Part> accepts,
      Function<Layout, StatefulCodec> codec) {
    List<Layout.Part> accepted = new ArrayList<>();
    List<Layout.Part> rest = new ArrayList<>();
    for (Layout.Part part : layout.parts()) {
      if (part.kind() != Layout.Kind.FROZEN) {
        (part.kind() == Layout.Kind.COMPRESSED && accepts.test(part) ? accepted : rest).add(part);
      }
    }
    Function<Layout, StatefulCodec> exact =
        parts -> CodecSpec.parse("none").codec(parts, choice, worldSize);
    SubCodec first = SubCodec.of(0, layout, accepted, Layout.Part::kind, codec);
    SubCodec second = SubCodec.of(1, layout, rest, Layout.Part::kind, exact);
    return new CompositeCodec(spec, layout, choice, List.of(first, second));
  }

  @Override
  public boolean keepsResidual() {
    return subCodecs.stream().anyMatch(sub -> sub.codec().keepsResidual());
  }

  @Override
  public ExchangePattern routing(int chunk) {
    return routings.get(chunk);
  }

  @Override
  public long estimatedBytes(long step, DataType type) {
    return subCodecs.stream().mapToLong(sub -> sub.codec().estimatedBytes(step, type)).sum();
  }

  @Override
  public void checkGradient(Tensor gradient, StepParams params) {
    checkTensor(gradient);
    subCodecs.forEach(sub -> sub.codec().checkGradient(sub.parts().view(gradient), params));
  }

  /**
   * Begins the largest sub-codec first, after checking that all others accept the gradient, so that
   * a rejection changes no state.
   */
  @Override
  public @Nullable Frame begin(Tensor gradient, StepParams params) {
    checkTensor(gradient);
    List<SubCodec> order =
        subCodecs.stream().sorted(Comparator.comparingLong(sub -> -sub.parts().length())).toList();
    for (SubCodec sub : order.subList(1, order.size())) {
      sub.codec().checkGradient(sub.parts().view(gradient), params);
    }
    order.forEach(sub -> sub.codec().begin(sub.parts().view(gradient), params));
    return null;
  }

  @Override
  public void beginAttempt(long step, int rank, Tensor result) {
    super.beginAttempt(step, rank, result);
    subCodecs.forEach(sub -> sub.codec().beginAttempt(step, rank, sub.parts().view(result)));
  }

  @Override
  public void commit() {
    subCodecs.forEach(sub -> sub.codec().commit());
  }

  @Override
  public void clearResult(Tensor result) {
    subCodecs.forEach(sub -> sub.codec().clearResult(sub.parts().view(result)));
    kernels.clear(PartView.of(layout, Layout.Kind.FROZEN).view(result));
  }

  @Override
  public @Nullable Tensor residualOf(String partName) {
    return subCodecs.stream()
        .map(sub -> sub.codec().residualOf(partName))
        .filter(Objects::nonNull)
        .findFirst()
        .orElse(null);
  }

  @Override
  public Optional<SparseDeltaCodec> sparseDeltaCodec() {
    return subCodecs.get(0).codec().sparseDeltaCodec();
  }

  @Override
  public double residualSumOfSquares() {
    return subCodecs.stream().mapToDouble(sub -> sub.codec().residualSumOfSquares()).sum();
  }

  @Override
  public void close() {
    subCodecs.forEach(sub -> sub.codec().close());
    super.close();
  }
}
