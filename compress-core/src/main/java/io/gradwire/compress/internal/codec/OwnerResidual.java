package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.Objects;
import java.util.function.ObjLongConsumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Error feedback for a chunk's owner: what re-encoding the merged sums has dropped from one range
 * of the gradient. It is kept in the same units as the rank's own residual, and takes memory only
 * for the chunks that this rank merges.
 */
final class OwnerResidual {
  static final String PREFIX = "carry/";

  private static final int ZEROS_LENGTH = 1 << 16;

  private final Kernels kernels;
  private final PartView parts;
  private ChunkLayout chunkLayout;
  private @Nullable Tensor[] committed;

  /**
   * The values after this attempt's merges. Valid only for the chunks in {@link #merged}; the other
   * tensors are spare buffers.
   */
  private @Nullable Tensor[] tentative;

  private final BitSet merged = new BitSet();

  OwnerResidual(Kernels kernels, PartView parts) {
    this.kernels = kernels;
    this.parts = parts;
    chunkLayout = ChunkLayout.of(parts.length(), 1, parts.length(), 1);
    committed = new Tensor[chunkLayout.count()];
    tentative = new Tensor[chunkLayout.count()];
  }

  /** Switches to another chunk layout, and keeps the values. */
  void setChunkLayout(ChunkLayout newLayout) {
    if (newLayout.equals(chunkLayout)) {
      return;
    }
    Tensor old = isEmpty() ? null : wholeRange();
    chunkLayout = newLayout;
    committed = new Tensor[chunkLayout.count()];
    tentative = new Tensor[chunkLayout.count()];
    merged.clear();
    if (old != null) {
      add(old, 0, 1);
    }
  }

  /** Returns an empty owner residual with the same range and chunks. */
  OwnerResidual emptyCopy() {
    OwnerResidual empty = new OwnerResidual(kernels, parts);
    empty.setChunkLayout(chunkLayout);
    return empty;
  }

  /** Discards the merges since the last commit. */
  void beginAttempt() {
    // Invariant: an abandoned attempt leaves nothing in the owner's residual.
    merged.clear();
  }

  /**
   * Starts a merge, and returns the chunk's accumulated error divided by {@code mergeWeight}. The
   * caller overwrites that tensor with the new error, and then calls {@link #endMerge}.
   *
   * @param magnitude the largest magnitude in the merged sum
   * @return null if error feedback could overflow, in which case the merge goes without it
   */
  @Nullable Tensor beginMerge(int chunk, float mergeWeight, float magnitude) {
    Tensor error = merged.get(chunk) ? tentative[chunk] : committed[chunk];
    float peak = error == null ? 0 : kernels.maxMagnitude(error);
    if (!(mergeWeight > 0 && Float.isFinite((peak / mergeWeight + magnitude) * mergeWeight))) {
      return null;
    }
    Tensor dropped = getOrAllocate(tentative, chunk);
    if (error == null) {
      kernels.clear(dropped);
    } else {
      kernels.sum(List.of(error), SumCoefficients.sum(1, mergeWeight), dropped);
    }
    merged.set(chunk);
    return dropped;
  }

  void endMerge(int chunk, float mergeWeight) {
    Tensor dropped = getOrAllocate(tentative, chunk);
    kernels.sum(List.of(dropped), SumCoefficients.times(mergeWeight), dropped);
  }

  /**
   * Keeps the error of this attempt's merges, and moves the error of the other chunks to the rank's
   * own residual.
   */
  void commit(Supplier<GradientResidual> residual) {
    for (int chunk = 0; chunk < committed.length; chunk++) {
      Tensor old = committed[chunk];
      if (merged.get(chunk)) {
        committed[chunk] = tentative[chunk];
        tentative[chunk] = old;
      } else if (old == null || residual.get().add(chunkLayout.start(chunk), old)) {
        committed[chunk] = null;
        tentative[chunk] = null;
      }
    }
    merged.clear();
  }

  /** Adds the parts with a nonzero error to a checkpoint, as live views. */
  void save(CheckpointWriter out) {
    if (!isEmpty()) {
      save(kernels, parts, wholeRange(), out);
    }
  }

  static void save(Kernels kernels, PartView parts, Tensor whole, CheckpointWriter out) {
    long at = 0;
    for (Layout.Part part : parts.parts()) {
      Tensor error = whole.slice(at, part.length());
      if (kernels.maxMagnitude(error) > 0) {
        out.put(PREFIX + part.name(), error);
      }
      at += part.length();
    }
  }

  /** The maximum number of bytes that {@link #save} adds to a checkpoint. */
  static long maxBytes(PartView parts) {
    return parts.parts().stream()
        .mapToLong(
            part -> CheckpointWriter.entryBytes(PREFIX + part.name(), part.length() * Float.BYTES))
        .sum();
  }

  /**
   * Validates the saved entries, and returns whether {@code scale} times them can be added without
   * overflow.
   */
  boolean canAbsorb(SavedResiduals saved, float scale) {
    float peak = savedMaxMagnitude(saved, parts);
    float own = peak == 0 || isEmpty() ? 0 : kernels.maxMagnitude(wholeRange());
    return Float.isFinite(own + Math.abs(scale) * peak);
  }

  /** Validates the saved entries of a range, and returns their largest magnitude. */
  static float savedMaxMagnitude(SavedResiduals saved, PartView parts) {
    float peak = 0;
    for (Layout.Part part : parts.parts()) {
      if (saved.has(PREFIX + part.name())) {
        peak = Math.max(peak, saved.measureEntry(PREFIX + part.name(), part.length()));
      }
    }
    return peak;
  }

  void absorb(SavedResiduals saved, float scale) {
    read(saved, parts, (values, at) -> add(values, at, scale));
  }

  /**
   * Reads the saved entries of a range in chunks, and passes each on with its offset in the range.
   */
  static void read(SavedResiduals saved, PartView parts, ObjLongConsumer<Tensor> action) {
    long at = 0;
    for (Layout.Part part : parts.parts()) {
      long start = at;
      if (saved.has(PREFIX + part.name())) {
        saved.forEachChunk(
            PREFIX + part.name(), part.length(), (values, i) -> action.accept(values, start + i));
      }
      at += part.length();
    }
  }

  private void add(Tensor values, long at, float scale) {
    for (int chunk = 0; chunk < committed.length; chunk++) {
      long from = Math.max(at, chunkLayout.start(chunk));
      long length = Math.min(at + values.length(), chunkLayout.start(chunk + 1)) - from;
      if (length > 0 && kernels.maxMagnitude(values.slice(from - at, length)) > 0) {
        Tensor target =
            getOrAllocate(committed, chunk).slice(from - chunkLayout.start(chunk), length);
        kernels.sum(
            List.of(target, values.slice(from - at, length)),
            SumCoefficients.firstPlus(scale),
            target);
      }
    }
  }

  private Tensor getOrAllocate(@Nullable Tensor[] chunks, int chunk) {
    Tensor old = chunks[chunk];
    Tensor tensor =
        old == null
            ? kernels.allocate(chunkLayout.length(chunk))
            : kernels.moveToCurrentDevice(old);
    chunks[chunk] = tensor;
    return tensor;
  }

  private boolean isEmpty() {
    return Arrays.stream(committed).allMatch(Objects::isNull);
  }

  /** A read-only view of the whole range. Chunks without an error share one buffer of zeros. */
  private Tensor wholeRange() {
    Tensor zeros = SegmentedTensor.zeros(Math.min(ZEROS_LENGTH, parts.length()));
    List<Tensor> views = new ArrayList<>();
    for (int chunk = 0; chunk < committed.length; chunk++) {
      Tensor error = committed[chunk];
      if (error != null) {
        views.add(error);
      } else {
        for (long left = chunkLayout.length(chunk); left > 0; left -= ZEROS_LENGTH) {
          views.add(zeros.slice(0, Math.min(ZEROS_LENGTH, left)));
        }
      }
    }
    return Tensor.concat(views);
  }
}
