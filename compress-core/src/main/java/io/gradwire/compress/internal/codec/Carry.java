package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.Objects;
import java.util.function.ObjLongConsumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** Error feedback for a chunk's owner: what re-encoding the merged sums has dropped from one range of the gradient. It is kept in the same units as the rank's own residual, and takes memory only for the chunks that this rank merges. */
final class Carry {
  static final String PREFIX = "carry/";

  private static final int ZEROS = 1 << 16;

  private final Kernels kernels;
  private final PartView parts;
  private Grid grid;
  private @Nullable Tensor[] kept;

  /** The values after this attempt's merges. Valid only for the chunks in {@link #merged}; the other tensors are spare buffers. */
  private @Nullable Tensor[] tentative;

  private final BitSet merged = new BitSet();

  Carry(Kernels kernels, PartView parts) {
    this.kernels = kernels;
    this.parts = parts;
    grid = Grid.of(parts.length(), 1, parts.length(), 1);
    kept = new Tensor[grid.count()];
    tentative = new Tensor[grid.count()];
  }

  /** Switches to another chunk layout, and keeps the values. */
  void cut(Grid pieces) {
    if (pieces.equals(grid)) {
      return;
    }
    Tensor old = isEmpty() ? null : whole();
    grid = pieces;
    kept = new Tensor[grid.count()];
    tentative = new Tensor[grid.count()];
    merged.clear();
    if (old != null) {
      add(old, 0, 1);
    }
  }

  /** Returns an empty owner residual with the same range and chunks. */
  Carry fresh() {
    Carry empty = new Carry(kernels, parts);
    empty.cut(grid);
    return empty;
  }

  /** Discards the merges since the last commit. */
  void attempt() {
    // Invariant: an abandoned attempt leaves nothing in the owner's residual.
    merged.clear();
  }

  /**
   * Starts a merge, and returns the chunk's accumulated error divided by {@code mergeWeight}. The caller overwrites that tensor with the new error, and then calls {@link #close}.
   *
   * @param magnitude the largest magnitude in the merged sum
   * @return null if error feedback could overflow, in which case the merge goes without it
   */
  @Nullable Tensor open(int piece, float worth, float magnitude) {
    Tensor held = merged.get(piece) ? tentative[piece] : kept[piece];
    float peak = held == null ? 0 : kernels.maxMagnitude(held);
    if (!(worth > 0 && Float.isFinite((peak / worth + magnitude) * worth))) {
      return null;
    }
    Tensor dropped = allocated(tentative, piece);
    if (held == null) {
      kernels.clear(dropped);
    } else {
      kernels.sum(List.of(held), Weights.sum(1, worth), dropped);
    }
    merged.set(piece);
    return dropped;
  }

  void close(int piece, float worth) {
    Tensor dropped = allocated(tentative, piece);
    kernels.sum(List.of(dropped), Weights.times(worth), dropped);
  }

  /** Keeps the error of this attempt's merges, and moves the error of the other chunks to the rank's own residual. */
  void commit(Supplier<Residual> residual) {
    for (int piece = 0; piece < kept.length; piece++) {
      Tensor old = kept[piece];
      if (merged.get(piece)) {
        kept[piece] = tentative[piece];
        tentative[piece] = old;
      } else if (old == null || residual.get().add(grid.start(piece), old)) {
        kept[piece] = null;
        tentative[piece] = null;
      }
    }
    merged.clear();
  }

  /** Adds the parts with a nonzero error to a checkpoint, as live views. */
  void save(Contents out) {
    if (!isEmpty()) {
      save(kernels, parts, whole(), out);
    }
  }

  static void save(Kernels kernels, PartView parts, Tensor whole, Contents out) {
    long at = 0;
    for (Layout.Part part : parts.parts()) {
      Tensor held = whole.slice(at, part.length());
      if (kernels.maxMagnitude(held) > 0) {
        out.put(PREFIX + part.name(), held);
      }
      at += part.length();
    }
  }

  /** The maximum number of bytes that {@link #save} adds to a checkpoint. */
  static long maxBytes(PartView parts) {
    return parts.parts().stream()
        .mapToLong(part -> Contents.entryBytes(PREFIX + part.name(), part.length() * Float.BYTES))
        .sum();
  }

  /** Validates the saved entries, and returns whether {@code scale} times them can be added without overflow. */
  boolean canAbsorb(SavedResiduals saved, float scale) {
    float peak = peak(saved, parts);
    float own = peak == 0 || isEmpty() ? 0 : kernels.maxMagnitude(whole());
    return Float.isFinite(own + Math.abs(scale) * peak);
  }

  /** Validates the saved entries of a range, and returns their largest magnitude. */
  static float peak(SavedResiduals saved, PartView parts) {
    float peak = 0;
    for (Layout.Part part : parts.parts()) {
      if (saved.has(PREFIX + part.name())) {
        peak = Math.max(peak, saved.peak(PREFIX + part.name(), part.length()));
      }
    }
    return peak;
  }

  void absorb(SavedResiduals saved, float scale) {
    read(saved, parts, (values, at) -> add(values, at, scale));
  }

  /** Reads the saved entries of a range in chunks, and passes each on with its offset in the range. */
  static void read(SavedResiduals saved, PartView parts, ObjLongConsumer<Tensor> action) {
    long at = 0;
    for (Layout.Part part : parts.parts()) {
      long start = at;
      if (saved.has(PREFIX + part.name())) {
        saved.eachPiece(
            PREFIX + part.name(), part.length(), (values, i) -> action.accept(values, start + i));
      }
      at += part.length();
    }
  }

  private void add(Tensor values, long at, float scale) {
    for (int piece = 0; piece < kept.length; piece++) {
      long from = Math.max(at, grid.start(piece));
      long length = Math.min(at + values.length(), grid.start(piece + 1)) - from;
      if (length > 0 && kernels.maxMagnitude(values.slice(from - at, length)) > 0) {
        Tensor target = allocated(kept, piece).slice(from - grid.start(piece), length);
        kernels.sum(
            List.of(target, values.slice(from - at, length)), Weights.firstPlus(scale), target);
      }
    }
  }

  private Tensor allocated(@Nullable Tensor[] pieces, int piece) {
    Tensor old = pieces[piece];
    Tensor tensor = old == null ? kernels.allocate(grid.length(piece)) : kernels.adopt(old);
    pieces[piece] = tensor;
    return tensor;
  }

  private boolean isEmpty() {
    return Arrays.stream(kept).allMatch(Objects::isNull);
  }

  /** A read-only view of the whole range. Chunks without an error share one buffer of zeros. */
  private Tensor whole() {
    Tensor zeros = SegmentedTensor.zeros(Math.min(ZEROS, parts.length()));
    List<Tensor> views = new ArrayList<>();
    for (int piece = 0; piece < kept.length; piece++) {
      Tensor held = kept[piece];
      if (held != null) {
        views.add(held);
      } else {
        for (long left = grid.length(piece); left > 0; left -= ZEROS) {
          views.add(zeros.slice(0, Math.min(ZEROS, left)));
        }
      }
    }
    return Tensor.concat(views);
  }
}
