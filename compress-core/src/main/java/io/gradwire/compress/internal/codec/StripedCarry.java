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

/**
 * A {@link Carry} for a range whose pieces are stripes. It is saved under the same names and in the
 * layout's order, so any world size can take it up. What it needs only for a moment is on the host,
 * since only a garbage collection would give a device's memory back.
 */
final class StripedCarry {
  private final Kernels kernels;
  private final PartView parts;
  private List<Stripes> cut;
  private @Nullable Tensor[] kept = new Tensor[1];

  /** Counts only for the shares in {@link #merged}. For the others it is room to use again. */
  private @Nullable Tensor[] tentative = new Tensor[1];

  private final BitSet merged = new BitSet();

  StripedCarry(Kernels kernels, PartView parts) {
    this.kernels = kernels;
    this.parts = parts;
    cut = List.of(new Stripes(parts.length(), Tile.SIZE, 1, 0));
  }

  /** Takes up the shares in which the range is merged, and keeps what it holds. */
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

  /** An empty carry of the same range and shares. */
  StripedCarry fresh() {
    StripedCarry empty = new StripedCarry(kernels, parts);
    empty.cut(cut);
    return empty;
  }

  /** Forgets the merges since the last commit. */
  void attempt() {
    merged.clear();
  }

  /** Returns a sum plus what has been dropped of its share. The caller takes out what it sends. */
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

  /** Keeps what this attempt's merges dropped, and moves the other shares to the residual. */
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

  /** Adds a copy of the parts of which anything is held. */
  void save(Contents out) {
    Tensor whole = whole();
    if (whole != null) {
      Carry.save(kernels, parts, whole, out);
    }
  }

  /** Checks the saved entries, and says whether {@code scale} times them can be added. */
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

  /** A copy in the layout's order, or null if nothing is held. */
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
