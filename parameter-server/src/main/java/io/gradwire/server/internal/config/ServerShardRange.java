package io.gradwire.server.internal.config;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.PartView;
import java.util.List;

/**
 * The contiguous range of a tensor's elements that one server holds, with views of its kinds of
 * parts.
 *
 * @param start the range's offset in the whole tensor
 */
public record ServerShardRange(
    long start,
    Layout layout,
    PartView nonFrozen,
    PartView frozen,
    PartView gradients,
    PartView statistics) {
  private static final long MIN_DELTA_LOG_BYTES = 1 << 20;

  /**
   * Returns the range of server {@code index} of {@code count}. Servers get equal numbers of
   * non-frozen elements. Each range's layout has every part, even if empty, so that a codec's
   * per-part rules still match.
   */
  public static ServerShardRange of(Layout whole, int index, int count) {
    long from = boundary(whole, index, count);
    long to = boundary(whole, index + 1, count);
    Layout.Builder parts = Layout.builder();
    for (Layout.Part part : whole.parts()) {
      long inside = Math.min(to, part.offset() + part.length()) - Math.max(from, part.offset());
      parts.add(part.name(), part.kind(), Math.max(0, inside));
    }
    Layout layout = parts.build();
    return new ServerShardRange(
        from,
        layout,
        PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE, Layout.Kind.STATISTIC),
        PartView.of(layout, Layout.Kind.FROZEN),
        PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE),
        PartView.of(layout, Layout.Kind.STATISTIC));
  }

  private static long boundary(Layout whole, int index, int count) {
    if (index == 0 || index == count) {
      return index == 0 ? 0 : whole.length();
    }
    List<Layout.Part> nonFrozenParts =
        whole.parts().stream().filter(part -> part.kind() != Layout.Kind.FROZEN).toList();
    long total = nonFrozenParts.stream().mapToLong(Layout.Part::length).sum();
    long left = total / count * index + total % count * index / count;
    for (Layout.Part part : nonFrozenParts) {
      if (left < part.length()) {
        return part.offset() + left;
      }
      left -= part.length();
    }
    return whole.length();
  }

  public long length() {
    return layout.length();
  }

  /** The size of the range's values in fp32. */
  public long bytes() {
    return Float.BYTES * length();
  }

  /** Returns a view of this range within the whole tensor. */
  public Tensor in(Tensor whole) {
    return whole.slice(start, length());
  }

  /**
   * Returns a view of this range's values in the order of a full pull. Frozen parts come last,
   * since they are sent only once.
   */
  public Tensor inPullOrder(Tensor values) {
    return Tensor.concat(List.of(nonFrozen.view(values), frozen.view(values)));
  }

  /** The memory limit for the delta log, which keeps its newest entry regardless. */
  public long maxDeltaLogBytes() {
    return Math.max(MIN_DELTA_LOG_BYTES, 2 * bytes());
  }
}
