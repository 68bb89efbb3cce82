package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Operation;
import io.gradwire.internal.exchange.Result;
import io.gradwire.internal.watch.Effort;
import io.gradwire.internal.wire.MalformedException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BooleanSupplier;
import org.jspecify.annotations.Nullable;

/**
 * A reducer's rounds in which every element goes, and which leave the reducer's state alone. They
 * bear the reducer's name, so that joiners who follow its model get the results.
 *
 * <p>A round holds its pieces on the heap, so each takes only one slice of the model. The heap that
 * a flush needs is then a few megabytes, however large the model is.
 */
public final class FlushRounds {
  /**
   * Shorter slices would take more round trips, and among three workers more bytes, since they
   * would be gathered and not go through owners.
   */
  private static final long SLICE_LENGTH = 600_000;

  /** The elements of one round. They all come from parts of the same kind. */
  public record Slice(int index, PartView parts, long offset, long length, Layout.Kind kind) {
    /** Returns a view of this slice within a tensor of the whole layout. */
    public Tensor in(Tensor whole) {
      return parts.in(whole).slice(offset, length);
    }
  }

  private record Shape(Layout.Kind kind, long length) {}

  private final String name;
  private final KernelChoice kernels;
  private final int rank;
  private final int worldSize;
  private final List<Slice> slices = new ArrayList<>();

  /** Created on first use, since most reducers never flush. */
  private final Map<Shape, Averaging> averagings = new HashMap<>();

  FlushRounds(String name, Layout layout, KernelChoice kernels, int rank, int worldSize) {
    this.name = name;
    this.kernels = kernels;
    this.rank = rank;
    this.worldSize = worldSize;
    cut(PartView.of(layout, Layout.Kind.COMPRESSED), Layout.Kind.COMPRESSED);
    cut(PartView.of(layout, Layout.Kind.DENSE), Layout.Kind.DENSE);
    cut(PartView.of(layout, Layout.Kind.STATISTIC), Layout.Kind.STATISTIC);
  }

  private void cut(PartView parts, Layout.Kind kind) {
    for (long at = 0; at < parts.length(); at += SLICE_LENGTH) {
      long length = Math.min(SLICE_LENGTH, parts.length() - at);
      slices.add(new Slice(slices.size(), parts, at, length, kind));
    }
  }

  List<Slice> slices() {
    return List.copyOf(slices);
  }

  /** Uses int8, whose error is at most 0.4% of a block's largest element, for a quarter of the bytes. */
  private Averaging averaging(Slice slice) {
    return averagings.computeIfAbsent(
        new Shape(slice.kind, slice.length),
        shape ->
            new Averaging(
                Layout.builder().add("slice", shape.kind, shape.length).build(),
                Compression.parse(worldSize == 1 ? "none" : "int8:feedback=false"),
                kernels,
                rank,
                worldSize));
  }

  private String title() {
    return "flush \"" + name + "\"";
  }

  /** Returns the call for one slice. {@code isStale} says whether the tensor may date from before this worker caught up. */
  Collective<Round> round(Slice slice, Tensor whole, double weight, BooleanSupplier behind) {
    Tensor tensor = slice.in(whole);
    Averaging averaging = averaging(slice);
    Call door = Call.of(title()).with("the slice " + slice.index, "build the same model");
    return new Collective<>() {
      private final Stopwatch watch = new Stopwatch();
      private Averaging.@Nullable Pass pass;

      @Override
      public Call door() {
        return door;
      }

      @Override
      public Operation prepare(boolean stale) {
        Averaging.Pass next = averaging.new Pass(tensor, 0, watch);
        pass = next;
        if (!(stale || behind.getAsBoolean())) {
          watch.encoding(() -> next.contribute(weight, weight, 1));
        }
        return new Operation(
            door, door, name, next.offer(), averaging.maxResultBytes(), next::exchange);
      }

      @Override
      public Round finish(Result result, long bytesSent) {
        requireNonNull(pass).finish(title(), result);
        if (pass.offer().contributes()) {
          watch.contributed(tensor, pass.frameBytes());
        }
        return watch.finish(result, List.of(), bytesSent);
      }

      @Override
      public Effort effort() {
        return watch.effort();
      }
    };
  }

  /** Applies the result of a flush round that a joiner missed to its model. */
  void replay(int index, Result result, SharedModel model) {
    if (index < 0 || index >= slices.size()) {
      throw new MalformedException("sent a flush of a slice that the model does not have");
    }
    Slice slice = slices.get(index);
    Stopwatch watch = new Stopwatch();
    averaging(slice).new Pass(slice.in(model.gradient()), 0, watch).replay(title(), result);
    model.applyFlush(slice);
  }

  void close() {
    averagings.values().forEach(Averaging::close);
  }
}
