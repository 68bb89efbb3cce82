package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;

/** A subset of a layout's parts, which views them in a tensor as one contiguous range. */
public final class PartView {
  /** Adjacent parts are merged into one range, so that the view is usually the tensor itself. */
  private record Run(long offset, long length) {}

  private final List<Run> runs = new ArrayList<>();
  private final List<Layout.Part> parts;
  private final long length;

  PartView(List<Layout.Part> parts) {
    this.parts = parts;
    for (Layout.Part part : parts) {
      Run last = runs.isEmpty() ? null : runs.get(runs.size() - 1);
      if (last != null && last.offset + last.length == part.offset()) {
        runs.set(runs.size() - 1, new Run(last.offset, last.length + part.length()));
      } else {
        runs.add(new Run(part.offset(), part.length()));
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
  public static void requireFit(Layout layout, Tensor tensor) {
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

  List<Layout.Part> parts() {
    return parts;
  }

  public long length() {
    return length;
  }

  /** Views these parts of a tensor that covers the whole layout. */
  public Tensor in(Tensor whole) {
    if (runs.size() <= 1) {
      return whole.slice(runs.isEmpty() ? 0 : runs.get(0).offset, length);
    }
    return Tensor.concat(runs.stream().map(run -> whole.slice(run.offset, run.length)).toList());
  }
}
