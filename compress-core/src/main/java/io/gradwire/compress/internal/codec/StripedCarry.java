package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Stripes;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.compress.internal.tensor.Tile;
import java.util.BitSet;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/** The equivalent of {@link Carry} for a sparse range, whose slices are interleaved stripes. It is saved under the same entry names and in the layout's order, so that any world size can load it. Temporary tensors are on the host, because only a garbage collection would free device memory. */
final class StripedCarry {
  private final Kernels kernels;
  private final PartView parts;
  private List<Stripes> cut;
  private @Nullable Tensor[] kept = new Tensor[1];

  /** The values after this attempt's merges. Valid only for the slices in {@link #merged}; the other tensors are spare buffers. */
  private @Nullable Tensor[] tentative = new Tensor[1];

  private final BitSet merged = new BitSet();

  StripedCarry(Kernels kernels, PartView parts) {
    this.kernels = kernels;
    this.parts = parts;
    cut = List.of(new Stripes(parts.length(), Tile.SIZE, 1, 0));
  }

  /** Switches to another division into slices, and keeps the values. */
  void cut(List<Stripes> shares) {
    Tensor old = whole();
    cut = shares;
    kept = new Tensor[shares.size()];
    tentative = new Tensor[shares.size()];
    merged.clear();
    if (old != null) {
      add(old, 1);
    }
  }

  /** Returns an empty owner residual with the same range and slices. */
  StripedCarry fresh() {
    StripedCarry empty = new StripedCarry(kernels, parts);
    empty.cut(cut);
    return empty;
  }

  /** Discards the merges since the last commit. */
  void attempt() {
    merged.clear();
  }

  /** Returns the sum plus the slice's accumulated error. The caller subtracts what it sends from that tensor. */
  Tensor merge(int way, Tensor sum) {
    Tensor held = merged.get(way) ? tentative[way] : kept[way];
    Tensor room = tentative[way];
    Tensor total = room == null ? kernels.allocate(sum.length()) : kernels.adopt(room);
    if (held == null) {
      kernels.copy(sum, total);
    } else {
      kernels.sum(List.of(held, sum), Weights.firstPlus(1), total);
    }
    kernels.saturate(total, Float.MAX_VALUE);
    tentative[way] = total;
    merged.set(way);
    return total;
  }

  /** Keeps the error of this attempt's merges, and moves the error of the other slices to the rank's own residual. */
  void commit(Supplier<Residual> residual) {
    for (int way = 0; way < kept.length; way++) {
      Tensor old = kept[way];
      if (merged.get(way)) {
        kept[way] = tentative[way];
        tentative[way] = old;
      } else if (old == null || move(old, cut.get(way), residual.get())) {
        kept[way] = null;
        tentative[way] = null;
      }
    }
    merged.clear();
  }

  private boolean move(Tensor share, Stripes stripes, Residual to) {
    float magnitude = kernels.maxMagnitude(share);
    if (!to.hasRoomFor(magnitude)) {
      return false;
    }
    Tensor sum = SegmentedTensor.zeros(share.length());
    kernels.gather(to.residual(), stripes, sum);
    kernels.sum(List.of(sum, share), Weights.firstPlus(1), sum);
    kernels.scatter(sum, stripes, to.residual());
    to.widenBound(magnitude);
    return true;
  }

  /** Adds a copy of the parts with a nonzero error to a checkpoint. */
  void save(Contents out) {
    Tensor whole = whole();
    if (whole != null) {
      Carry.save(kernels, parts, whole, out);
    }
  }

  /** Validates the saved entries, and returns whether {@code scale} times them can be added without overflow. */
  boolean canAbsorb(SavedResiduals saved, float scale) {
    float own = 0;
    for (Tensor share : kept) {
      own = share == null ? own : Math.max(own, kernels.maxMagnitude(share));
    }
    return Float.isFinite(own + Math.abs(scale) * Carry.peak(saved, parts));
  }

  void absorb(SavedResiduals saved, float scale) {
    if (parts.parts().stream().anyMatch(part -> saved.has(Carry.PREFIX + part.name()))) {
      Tensor whole = SegmentedTensor.zeros(parts.length());
      Carry.read(
          saved, parts, (values, at) -> kernels.copy(values, whole.slice(at, values.length())));
      add(whole, scale);
    }
  }

  private void add(Tensor whole, float scale) {
    for (int way = 0; way < kept.length; way++) {
      Tensor share = SegmentedTensor.zeros(cut.get(way).length());
      kernels.gather(whole, cut.get(way), share);
      Tensor held = kept[way];
      if (held != null) {
        kernels.sum(List.of(held, share), Weights.firstPlus(scale), held);
      } else if (kernels.maxMagnitude(share) > 0) {
        kernels.sum(List.of(share), Weights.times(scale), share);
        kept[way] = share;
      }
    }
  }

  /** A copy of the whole range in the layout's order, or null if no slice has an error. */
  private @Nullable Tensor whole() {
    Tensor whole = null;
    for (int way = 0; way < kept.length; way++) {
      Tensor share = kept[way];
      if (share != null) {
        whole = whole == null ? SegmentedTensor.zeros(parts.length()) : whole;
        kernels.scatter(share, cut.get(way), whole);
      }
    }
    return whole;
  }
}
