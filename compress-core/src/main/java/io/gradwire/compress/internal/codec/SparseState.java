package io.gradwire.compress.internal.codec;

import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.kernel.Kernels;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/** Saves and restores the state of a {@link SparseCodec}: the residuals of its ranges, and its step count. */
final class SparseState {
  private final CodecIdentity identity;
  private final Kernels kernels;
  private final List<SparseRange> ranges;
  long steps;

  SparseState(CodecIdentity identity, Kernels kernels, List<SparseRange> ranges) {
    this.identity = identity;
    this.kernels = kernels;
    this.ranges = ranges;
  }

  void save(Contents out) {
    identity.save(out);
    out.put(Refusals.STEPS, steps);
    for (SparseRange range : ranges) {
      if (range.residual != null) {
        SavedResiduals.save(range.parts.parts(), range.residual, out);
      }
      range.carry.save(out);
    }
  }

  long maxBytes() {
    long bytes = identity.bytes() + Contents.entryBytes(Refusals.STEPS, Long.BYTES);
    for (SparseRange range : ranges) {
      bytes += SavedResiduals.maxBytes(range.parts.parts(), range.hasMomentum());
      bytes += range.isCompressed() ? Carry.maxBytes(range.parts) : 0;
    }
    return bytes;
  }

  /** See {@link FrameCodec#keepState}. */
  Runnable keep() {
    List<@Nullable Residual> residuals = new ArrayList<>();
    ranges.forEach(range -> residuals.add(range.residual));
    List<StripedCarry> carries = ranges.stream().map(range -> range.carry).toList();
    long oldSteps = steps;
    return () -> {
      for (int i = 0; i < ranges.size(); i++) {
        ranges.get(i).residual = residuals.get(i);
        ranges.get(i).carry = carries.get(i);
      }
      steps = oldSteps;
    };
  }

  void reset() {
    for (SparseRange range : ranges) {
      range.residual = null;
      range.carry = range.carry.fresh();
    }
    steps = 0;
  }

  void absorb(Checkpoint in, float scale) {
    SavedResiduals saved = examine(in, scale);
    List<SparseRange> held =
        ranges.stream().filter(range -> saved.holdsAny(range.parts.parts())).toList();
    // Allocate all residuals before changing any, in case memory runs out.
    held.forEach(SparseRange::residual);
    held.forEach(range -> saved.addTo(range.parts.parts(), range.residual(), scale));
    ranges.forEach(range -> range.carry.absorb(saved, scale));
    steps = Math.max(steps, Refusals.stepsIn(in));
  }

  SavedResiduals examine(Checkpoint in, float scale) {
    Refusals.requireFiniteScale(scale);
    identity.requireFit(in);
    Refusals.stepsIn(in);
    SavedResiduals saved = new SavedResiduals(in, kernels, identity.layout());
    for (SparseRange range : ranges) {
      SavedResiduals.Peaks peaks = saved.measure(range.parts.parts(), range.hasMomentum());
      float v = Math.abs(scale) * peaks.residual();
      float u = Math.abs(scale) * peaks.velocity();
      boolean room =
          range.residual == null ? Float.isFinite(Math.max(v, u)) : range.residual.canAbsorb(v, u);
      if (!room || (range.isCompressed() && !range.carry.canAbsorb(saved, scale))) {
        throw Refusals.overflow(in);
      }
    }
    saved.requireAllMeasured();
    return saved;
  }
}
