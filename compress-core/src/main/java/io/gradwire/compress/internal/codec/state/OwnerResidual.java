package io.gradwire.compress.internal.codec.state;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.Arrays;
import java.util.BitSet;
import java.util.List;
import java.util.Objects;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/**
 * Error feedback for a chunk's owner: what re-encoding the merged sums has dropped from one range
 * of the gradient. It is kept in the same units as the rank's own residual, and takes memory only
 * for the slices that this rank merges. A merge's error is tentative until the round takes effect.
 */
public final class OwnerResidual {
  private final Kernels kernels;
  private final OwnerSlicing slicing;
  private final @Nullable Tensor[] committed;

  /**
   * The values after this attempt's merges. Valid only for the slices in {@link #merged}; the other
   * tensors are spare buffers.
   */
  private final @Nullable Tensor[] tentative;

  private final BitSet merged = new BitSet();

  OwnerResidual(Kernels kernels, OwnerSlicing slicing) {
    this.kernels = kernels;
    this.slicing = slicing;
    committed = new Tensor[slicing.count()];
    tentative = new Tensor[slicing.count()];
  }

  /** Discards the merges since the last commit. */
  void beginAttempt() {
    // Invariant: an abandoned attempt leaves nothing in the owner's residual.
    merged.clear();
  }

  /** A slice's error after this attempt's merges so far, or null if it has none. Only read it. */
  public @Nullable Tensor error(int slice) {
    return merged.get(slice) ? tentative[slice] : committed[slice];
  }

  /**
   * Returns the tensor that the caller must overwrite with a slice's error after a merge. It may be
   * the tensor that {@link #error} returned.
   */
  public Tensor beginMerge(int slice) {
    merged.set(slice);
    return getOrAllocate(tentative, slice);
  }

  /**
   * Keeps the error of this attempt's merges, and moves the error of the other slices to the rank's
   * own residual. An error that could overflow that residual stays here.
   */
  void commit(Supplier<GradientResidual> own) {
    for (int slice = 0; slice < committed.length; slice++) {
      Tensor old = committed[slice];
      if (merged.get(slice)) {
        committed[slice] = tentative[slice];
        tentative[slice] = old;
      } else if (old == null || tryMove(slice, old, own.get())) {
        committed[slice] = null;
        tentative[slice] = null;
      }
    }
    merged.clear();
  }

  private boolean tryMove(int slice, Tensor error, GradientResidual own) {
    boolean fits = own.tryReserve(kernels.maxMagnitude(error));
    if (fits) {
      slicing.addToRange(kernels, slice, error, own.residual());
    }
    return fits;
  }

  /** The committed values in the range's order, or null if there are none. Only read them. */
  @Nullable Tensor wholeRange() {
    boolean empty = Arrays.stream(committed).allMatch(Objects::isNull);
    return empty ? null : slicing.join(kernels, committed);
  }

  /** The largest magnitude among the committed values. */
  float maxMagnitude() {
    float largest = 0;
    for (Tensor error : committed) {
      largest = error == null ? largest : Math.max(largest, kernels.maxMagnitude(error));
    }
    return largest;
  }

  /** Adds {@code scale} times the values to the committed ones, from offset {@code at} on. */
  void add(Tensor values, long at, float scale) {
    slicing.split(
        kernels,
        values,
        at,
        (slice, offset, addend) -> {
          if (kernels.maxMagnitude(addend) > 0) {
            Tensor target = getOrAllocate(committed, slice).slice(offset, addend.length());
            kernels.sum(List.of(target, addend), SumCoefficients.firstPlus(scale), target);
          }
        });
  }

  private Tensor getOrAllocate(@Nullable Tensor[] slices, int slice) {
    Tensor old = slices[slice];
    Tensor tensor =
        old == null ? kernels.allocate(slicing.length(slice)) : kernels.moveToCurrentDevice(old);
    slices[slice] = tensor;
    return tensor;
  }
}
