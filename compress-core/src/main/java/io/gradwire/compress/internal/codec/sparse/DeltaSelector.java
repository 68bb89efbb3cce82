package io.gradwire.compress.internal.codec.sparse;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.state.ThresholdEstimator;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SparseVector;
import io.gradwire.compress.internal.tensor.ElementRange;

/** Chooses the entries of a residual that local updates send, as the option {@code select} says. */
final class DeltaSelector {
  /** SparseLoCo selects within tiles of 64 by 64 elements. */
  private static final int TILE_LENGTH = 4096;

  private static final double GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2;

  private final Kernels kernels;
  private final String method;
  private final long length;
  private final long fragments;
  private final ThresholdEstimator estimator = new ThresholdEstimator();
  private final SparseVector found = new SparseVector();

  DeltaSelector(Kernels kernels, LocalSgdSpec spec, long length) {
    this.kernels = kernels;
    this.length = length;
    method = requireNonNull(spec.options().get("select"));
    fragments = method.equals("fragments") ? (long) Math.ceil(1 / spec.density()) : 1;
  }

  /** The elements that an exchange chooses from: all, or the fragment whose turn it is. */
  ElementRange rangeAt(long exchange) {
    long fragmentLength = (length + fragments - 1) / fragments;
    long start = Math.min(length, exchange % fragments * fragmentLength);
    return new ElementRange(start, Math.min(fragmentLength, length - start));
  }

  /** Selects at most k entries. */
  void select(Tensor residual, int k, long exchange, SparseVector out) {
    if (method.equals("largest")) {
      estimator.select(kernels, residual, k, out);
      return;
    }
    out.reset(k);
    if (method.equals("fragments")) {
      append(residual, rangeAt(exchange), k, out);
      return;
    }
    // Rounding the running total shares exactly k entries among the tiles. The point at which it
    // rounds moves, so that a tile whose share is below one entry gets its turns too.
    double phase = exchange * GOLDEN_RATIO % 1;
    long taken = 0;
    for (long start = 0; start < length; start += TILE_LENGTH) {
      long end = Math.min(length, start + TILE_LENGTH);
      int count = (int) (Math.min(k, (long) ((double) k * end / length + phase)) - taken);
      taken += count;
      append(residual, new ElementRange(start, end - start), count, out);
    }
  }

  private void append(Tensor residual, ElementRange range, int count, SparseVector out) {
    if (count > 0) {
      kernels.select(range.in(residual), count, 0, found);
      for (int i = 0; i < found.size(); i++) {
        out.add(range.offset() + found.index(i), found.value(i));
      }
    }
  }
}
