package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.function.BiConsumer;
import java.util.function.ObjLongConsumer;
import java.util.stream.Stream;

/**
 * Writes, validates and reads the residuals and velocities in a checkpoint. They are stored per
 * part, so that neither the order of the parts nor their grouping into ranges matters. A part
 * without entries holds zeros.
 *
 * <p>They are read in chunks, so that loading needs no second copy of the state.
 */
final class SavedResiduals {
  private static final String RESIDUAL = "residual/";
  private static final String VELOCITY = "velocity/";
  private static final int CHUNK_LENGTH = 1 << 18;

  /** The largest magnitudes that a checkpoint holds for one range. */
  record MaxMagnitudes(float residual, float velocity) {}

  private final CheckpointEntryReader in;
  private final Kernels kernels;
  private final Tensor scratch;
  private final Set<String> measured = new HashSet<>();

  SavedResiduals(CheckpointEntryReader in, Kernels kernels, Layout layout) {
    this.in = in;
    this.kernels = kernels;
    scratch = SegmentedTensor.zeros(Math.min(CHUNK_LENGTH, layout.length()));
  }

  static void save(List<Layout.Part> parts, GradientResidual state, CheckpointWriter out) {
    forEachEntry(parts, state, out::put);
  }

  /** The maximum number of bytes that {@link #save} adds to a checkpoint. */
  static long maxBytes(List<Layout.Part> parts, boolean withMomentum) {
    long bytes = 0;
    for (Layout.Part part : parts) {
      long value = part.length() * Float.BYTES;
      bytes += CheckpointWriter.entryBytes(RESIDUAL + part.name(), value);
      bytes += withMomentum ? CheckpointWriter.entryBytes(VELOCITY + part.name(), value) : 0;
    }
    return bytes;
  }

  boolean hasAny(List<Layout.Part> parts) {
    return parts.stream().anyMatch(part -> in.has(RESIDUAL + part.name()));
  }

  /**
   * Returns the largest saved magnitudes of one range. Throws if an entry has the wrong size or is
   * not finite.
   */
  MaxMagnitudes measure(List<Layout.Part> parts, boolean withMomentum) {
    float residual = 0;
    float velocity = 0;
    for (Layout.Part part : parts) {
      if (in.has(RESIDUAL + part.name())) {
        residual = Math.max(residual, measureEntry(RESIDUAL + part.name(), part.length()));
        if (withMomentum) {
          velocity = Math.max(velocity, measureEntry(VELOCITY + part.name(), part.length()));
        }
      }
    }
    return new MaxMagnitudes(residual, velocity);
  }

  /**
   * Throws if the checkpoint has state that no range has measured, since loading would silently
   * drop it.
   */
  void requireAllMeasured() {
    for (String name : in.names()) {
      if (Stream.of(RESIDUAL, VELOCITY, OwnerResidual.PREFIX).anyMatch(name::startsWith)
          && !measured.contains(name)) {
        throw in.error(
            String.format(
                Locale.ROOT,
                "this compressor has no state that matches the entry \"%.200s\"; use another"
                    + " checkpoint, or start without it",
                name));
      }
    }
  }

  /** Adds {@code scale} times the saved entries of these parts, which must have been measured. */
  void addTo(List<Layout.Part> parts, GradientResidual state, float scale) {
    SumCoefficients coefficients = SumCoefficients.firstPlus(scale);
    forEachEntry(
        parts,
        state,
        (name, tensor) -> {
          if (in.has(name)) {
            forEachChunk(
                name,
                tensor.length(),
                (chunk, at) -> {
                  Tensor target = tensor.slice(at, chunk.length());
                  kernels.sum(List.of(target, chunk), coefficients, target);
                });
          }
        });
    state.measureBounds();
  }

  boolean has(String name) {
    return in.has(name);
  }

  /** Returns an entry's largest magnitude. Throws if it has the wrong size or is not finite. */
  float measureEntry(String name, long length) {
    in.requireTensor(name, length, DataType.FLOAT32);
    float[] peak = {0};
    forEachChunk(
        name, length, (chunk, at) -> peak[0] = Math.max(peak[0], kernels.maxMagnitude(chunk)));
    if (!Float.isFinite(peak[0])) {
      throw in.error(
          String.format(
              Locale.ROOT,
              "the entry \"%s\" holds NaN or infinity; use another checkpoint, or start without it",
              name));
    }
    measured.add(name);
    return peak[0];
  }

  void forEachChunk(String name, long length, ObjLongConsumer<Tensor> action) {
    for (long at = 0; at < length; at += scratch.length()) {
      Tensor chunk = scratch.slice(0, Math.min(scratch.length(), length - at));
      in.read(name, at, chunk);
      action.accept(chunk, at);
    }
  }

  private static void forEachEntry(
      List<Layout.Part> parts, GradientResidual state, BiConsumer<String, Tensor> action) {
    Tensor velocity = state.velocity();
    long at = 0;
    for (Layout.Part part : parts) {
      // Skip empty parts: with another value of the option scope they may belong to no range.
      if (part.length() > 0) {
        action.accept(RESIDUAL + part.name(), state.residual().slice(at, part.length()));
        if (velocity != null) {
          action.accept(VELOCITY + part.name(), velocity.slice(at, part.length()));
        }
      }
      at += part.length();
    }
  }
}
