package io.gradwire.compress.internal.codec.sparse;

import io.gradwire.compress.Layout;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.kernel.KernelChoice;
import java.util.Map;

/**
 * The spec of a {@link SparseDeltaCodec}. It has no text of its own: it prints as the spec of local
 * updates that it belongs to, whose density must be known and below 1.
 */
public record SparseDeltaSpec(LocalSgdSpec local) implements CodecSpec {

  @Override
  public String name() {
    return local.name();
  }

  @Override
  public Map<String, String> options() {
    return local.options();
  }

  /** The share of the elements that a worker sends in this exchange. */
  double densityAt(long exchange, boolean drifted) {
    double usual =
        SparseSpec.densityAt(
            exchange * local.every(), local.density(), (long) local.number("warmup"));
    return drifted ? Math.max(usual, local.number("drift")) : usual;
  }

  /** The share of its elements that an owner sends on. */
  double mergedDensityAt(long exchange, boolean drifted) {
    return Math.min(1, local.number("merged") * (densityAt(exchange, drifted) / local.density()));
  }

  /** A top-k spec whose frames are at least as long as any of this spec's. */
  SparseSpec longestFrames() {
    boolean drifts = local.detectsDrift();
    return SparseSpec.topK(
        Math.max(densityAt(0, drifts), mergedDensityAt(0, drifts)), local.bits());
  }

  /**
   * Any top-k residual of weight deltas will do. The first release saved them under {@code topk}.
   */
  @Override
  public boolean canResume(CodecSpec saved) {
    return saved instanceof SparseSpec || saved instanceof LocalSgdSpec;
  }

  @Override
  public StatefulCodec codec(Layout layout, KernelChoice choice, int worldSize) {
    return new SparseDeltaCodec(this, layout, choice, worldSize);
  }
}
