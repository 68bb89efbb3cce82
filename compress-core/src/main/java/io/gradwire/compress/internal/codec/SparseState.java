package io.gradwire.compress.internal.codec;

import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.kernel.Kernels;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Saves and restores the state of a {@link SparseCodec}: the residuals of its ranges, and its step
 * count.
 */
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

  void save(CheckpointWriter out) {
    identity.save(out);
    out.put(CodecChecks.STEPS_ENTRY, steps);
    for (SparseRange range : ranges) {
      if (range.residual != null) {
        SavedResiduals.save(range.parts.parts(), range.residual, out);
      }
      range.ownerResidual.save(out);
    }
  }

  long maxBytes() {
    long bytes =
        identity.bytes() + CheckpointWriter.entryBytes(CodecChecks.STEPS_ENTRY, Long.BYTES);
    for (SparseRange range : ranges) {
      bytes += SavedResiduals.maxBytes(range.parts.parts(), range.hasMomentum());
      bytes += range.isCompressed() ? OwnerResidual.maxBytes(range.parts) : 0;
    }
    return bytes;
  }

  /** See {@link FrameCodec#captureState}. */
  Runnable capture() {
    List<@Nullable GradientResidual> residuals = new ArrayList<>();
    ranges.forEach(range -> residuals.add(range.residual));
    List<SparseOwnerResidual> ownerResiduals =
        ranges.stream().map(range -> range.ownerResidual).toList();
    long oldSteps = steps;
    return () -> {
      for (int i = 0; i < ranges.size(); i++) {
        ranges.get(i).residual = residuals.get(i);
        ranges.get(i).ownerResidual = ownerResiduals.get(i);
      }
      steps = oldSteps;
    };
  }

  void reset() {
    for (SparseRange range : ranges) {
      range.residual = null;
      range.ownerResidual = range.ownerResidual.emptyCopy();
    }
    steps = 0;
  }

  void absorb(CheckpointEntryReader in, float scale) {
    SavedResiduals saved = validate(in, scale);
    List<SparseRange> savedRanges =
        ranges.stream().filter(range -> saved.hasAny(range.parts.parts())).toList();
    // Allocate all residuals before changing any, in case memory runs out.
    savedRanges.forEach(SparseRange::residual);
    savedRanges.forEach(range -> saved.addTo(range.parts.parts(), range.residual(), scale));
    ranges.forEach(range -> range.ownerResidual.absorb(saved, scale));
    steps = Math.max(steps, CodecChecks.savedSteps(in));
  }

  SavedResiduals validate(CheckpointEntryReader in, float scale) {
    CodecChecks.requireFiniteScale(scale);
    identity.requireCompatible(in);
    CodecChecks.savedSteps(in);
    SavedResiduals saved = new SavedResiduals(in, kernels, identity.layout());
    for (SparseRange range : ranges) {
      SavedResiduals.MaxMagnitudes magnitudes =
          saved.measure(range.parts.parts(), range.hasMomentum());
      float v = Math.abs(scale) * magnitudes.residual();
      float u = Math.abs(scale) * magnitudes.velocity();
      boolean fits =
          range.residual == null ? Float.isFinite(Math.max(v, u)) : range.residual.canAbsorb(v, u);
      if (!fits || (range.isCompressed() && !range.ownerResidual.canAbsorb(saved, scale))) {
        throw CodecChecks.overflow(in);
      }
    }
    saved.requireAllMeasured();
    return saved;
  }
}
