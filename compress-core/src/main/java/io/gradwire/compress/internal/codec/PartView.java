package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.ElementRange;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.Function;
import java.util.function.ObjLongConsumer;

/** A subset of a layout's parts, which views them in a tensor as one contiguous range. */
public final class PartView {
  /** Adjacent parts are merged into one range, so that the view is usually the tensor itself. */
  private final List<ElementRange> ranges = new ArrayList<>();

  private final List<Layout.Part> parts;
  private final long length;

  public PartView(List<Layout.Part> parts) {
    this.parts = parts;
    for (Layout.Part part : parts) {
      ElementRange last = ranges.isEmpty() ? null : ranges.get(ranges.size() - 1);
      if (last != null && last.end() == part.offset()) {
        ranges.set(
            ranges.size() - 1, new ElementRange(last.offset(), last.length() + part.length()));
      } else {
        ranges.add(new ElementRange(part.offset(), part.length()));
      }
    }
    length = parts.stream().mapToLong(Layout.Part::length).sum();
  }

  /** The parts of the given kinds, in the layout's order. */
  public static PartView of(Layout layout, Layout.Kind... kinds) {
    List<Layout.Kind> wanted = List.of(kinds);
    return new PartView(
        layout.parts().stream().filter(part -> wanted.contains(part.kind())).toList());
  }

  /** Throws unless the tensor has the layout's length. */
  public static void requireLength(Layout layout, Tensor tensor) {
    if (SegmentedTensor.cast(tensor).length() != layout.length()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the tensor has %d elements but the layout has %d; pass the tensor that the layout"
                  + " describes",
              tensor.length(),
              layout.length()));
    }
  }

  public List<Layout.Part> parts() {
    return parts;
  }

  public long length() {
    return length;
  }

  /** A layout of just these parts, with the kinds that a function gives them. */
  public Layout asLayout(Function<Layout.Part, Layout.Kind> kinds) {
    Layout.Builder layout = Layout.builder();
    for (Layout.Part part : parts) {
      long[] shape = part.shape().stream().mapToLong(Long::longValue).toArray();
      if (part.columnMajor()) {
        layout.addColumnMajor(part.name(), kinds.apply(part), shape);
      } else {
        layout.add(part.name(), kinds.apply(part), shape);
      }
    }
    return layout.build();
  }

  /** Visits each part with its offset in the {@link #view}. */
  public void forEach(ObjLongConsumer<Layout.Part> action) {
    long at = 0;
    for (Layout.Part part : parts) {
      action.accept(part, at);
      at += part.length();
    }
  }

  /** Views these parts of a tensor that covers the whole layout. */
  public Tensor view(Tensor whole) {
    if (ranges.size() <= 1) {
      return whole.slice(ranges.isEmpty() ? 0 : ranges.get(0).offset(), length);
    }
    return Tensor.concat(ranges.stream().map(range -> range.in(whole)).toList());
  }
}
