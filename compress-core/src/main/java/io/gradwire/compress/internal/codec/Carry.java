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

/**
 * What merges have dropped of one range of a gradient, in the units of the rank's residual. It
 * takes memory only for the pieces that are merged here.
 */
final class Carry {
  static final String PREFIX = "carry/";

  private static final int ZEROS = 1 << 16;

  private final Kernels kernels;
  private final PartView parts;
  private Grid grid;
  private @Nullable Tensor[] kept;

  /** Counts only for the pieces in {@link #merged}. For the others it is room to use again. */
  private @Nullable Tensor[] tentative;

  private final BitSet merged = new BitSet();

  Carry(Kernels kernels, PartView parts) {
    this.kernels = kernels;
    this.parts = parts;
    grid = Grid.of(parts.length(), 1, parts.length(), 1);
    kept = new Tensor[grid.count()];
    tentative = new Tensor[grid.count()];
  }

  /** Takes up the pieces in which the range is merged, and keeps what it holds. */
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

  /** An empty carry of the same range and pieces. */
  Carry fresh() {
    Carry empty = new Carry(kernels, parts);
    empty.cut(grid);
    return empty;
  }

  /** Forgets the merges since the last commit. */
  void attempt() {
    merged.clear();
  }

  /**
   * Starts a merge: returns what has been dropped of the piece so far, over {@code worth}. The
   * caller leaves in it what is dropped now, and calls {@link #close}.
   *
   * @param magnitude the largest in the sum that is merged
   * @return null if the merge could overflow, and so must do without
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

  /** Keeps what this attempt's merges dropped, and moves the other pieces to the residual. */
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

  /** Adds live views of the parts of which anything is held. */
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

  /** What {@link #save} adds to a checkpoint, at most. */
  static long maxBytes(PartView parts) {
    return parts.parts().stream()
        .mapToLong(part -> Contents.entryBytes(PREFIX + part.name(), part.length() * Float.BYTES))
        .sum();
  }

  /** Checks the saved entries, and says whether {@code scale} times them can be added. */
  boolean canAbsorb(SavedResiduals saved, float scale) {
    float peak = peak(saved, parts);
    float own = peak == 0 || isEmpty() ? 0 : kernels.maxMagnitude(whole());
    return Float.isFinite(own + Math.abs(scale) * peak);
  }

  /** Checks the saved entries of a range, and returns their largest magnitude. */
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

  /** Reads the saved entries of a range in runs, each with its place in the range. */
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

  /** The whole range, to be read only: the pieces that are not held share their zeros. */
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
