package io.gradwire.internal.call;

import static java.util.Objects.requireNonNull;

import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.watch.CallStats;
import io.gradwire.internal.wire.MalformedMessageException;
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
    public Tensor viewIn(Tensor whole) {
      return parts.view(whole).slice(offset, length);
    }
  }

  private record Shape(Layout.Kind kind, long length) {}

  private final String name;
  private final KernelChoice kernels;
  private final int rank;
  private final int worldSize;
  private final List<Slice> slices = new ArrayList<>();

  /** Created on first use, since most reducers never flush. */
  private final Map<Shape, GradientAverager> averagers = new HashMap<>();

  FlushRounds(String name, Layout layout, KernelChoice kernels, int rank, int worldSize) {
    this.name = name;
    this.kernels = kernels;
    this.rank = rank;
    this.worldSize = worldSize;
    addSlices(PartView.of(layout, Layout.Kind.COMPRESSED), Layout.Kind.COMPRESSED);
    addSlices(PartView.of(layout, Layout.Kind.DENSE), Layout.Kind.DENSE);
    addSlices(PartView.of(layout, Layout.Kind.STATISTIC), Layout.Kind.STATISTIC);
  }

  private void addSlices(PartView parts, Layout.Kind kind) {
    for (long offset = 0; offset < parts.length(); offset += SLICE_LENGTH) {
      long length = Math.min(SLICE_LENGTH, parts.length() - offset);
      slices.add(new Slice(slices.size(), parts, offset, length, kind));
    }
  }

  List<Slice> slices() {
    return List.copyOf(slices);
  }

  /**
   * Uses int8, whose error is at most 0.4% of a block's largest element, for a quarter of the
   * bytes.
   */
  private GradientAverager averager(Slice slice) {
    return averagers.computeIfAbsent(
        new Shape(slice.kind, slice.length),
        shape ->
            new GradientAverager(
                Layout.builder().add("slice", shape.kind, shape.length).build(),
                Compression.parse(worldSize == 1 ? "none" : "int8:feedback=false"),
                kernels,
                rank,
                worldSize));
  }

  private String title() {
    return "flush \"" + name + "\"";
  }

  /**
   * Returns the call for one slice. {@code isStale} says whether the tensor may date from before
   * this worker caught up.
   */
  CollectiveOp<Round> round(Slice slice, Tensor whole, double weight, BooleanSupplier isStale) {
    Tensor tensor = slice.viewIn(whole);
    GradientAverager averager = averager(slice);
    CallSignature joinPoint =
        CallSignature.of(title()).with(SignatureField.FLUSH_SLICE, slice.index);
    return new CollectiveOp<>() {
      private final RoundTimer timer = new RoundTimer();
      private GradientAverager.@Nullable GradientRound gradientRound;

      @Override
      public CallSignature joinPoint() {
        return joinPoint;
      }

      @Override
      public RoundInput prepare(boolean stale) {
        GradientAverager.GradientRound next = averager.new GradientRound(tensor, 0, timer);
        gradientRound = next;
        if (!(stale || isStale.getAsBoolean())) {
          timer.timeEncode(() -> next.contribute(weight, weight, 1));
        }
        return new RoundInput(
            joinPoint,
            joinPoint,
            name,
            next.contribution(),
            averager.maxResultBytes(),
            next::createExchange);
      }

      @Override
      public Round finish(RoundResult result, long bytesSent) {
        requireNonNull(gradientRound).finish(title(), result);

        return timer.finish(result, List.of(), bytesSent);
      }

      @Override
      public CallStats stats() {
        return timer.stats();
      }
    };
  }

  /** Applies the result of a flush round that a joiner missed to its model. */
  void replay(int index, RoundResult result, ReplicatedState model) {
    if (index < 0 || index >= slices.size()) {
      throw new MalformedMessageException("sent a flush of a slice that the model does not have");
    }
    Slice slice = slices.get(index);
    RoundTimer timer = new RoundTimer();
    averager(slice).new GradientRound(slice.viewIn(model.gradient()), 0, timer)
        .replay(title(), result);
    model.applyFlush(slice);
  }

  void close() {
    averagers.values().forEach(GradientAverager::close);
  }
}
