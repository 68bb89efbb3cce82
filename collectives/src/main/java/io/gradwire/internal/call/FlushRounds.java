package io.gradwire.internal.call;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.CodecSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundInput;
import io.gradwire.internal.exchange.RoundResult;
import io.gradwire.internal.exchange.SignatureField;
import io.gradwire.internal.wire.MalformedMessageException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BooleanSupplier;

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
  private final ReducerState reducerState;
  private final List<Slice> slices = new ArrayList<>();

  /** The codec for each shape of slice. Created on first use, since most reducers never flush. */
  private final Map<Shape, ReducerState> statesByShape = new HashMap<>();

  FlushRounds(String name, ReducerState reducerState) {
    this.name = name;
    this.reducerState = reducerState;
    addSlices(Layout.Kind.COMPRESSED);
    addSlices(Layout.Kind.DENSE);
    addSlices(Layout.Kind.STATISTIC);
  }

  private void addSlices(Layout.Kind kind) {
    PartView parts = PartView.of(reducerState.layout, kind);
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
  private ReducerState stateFor(Slice slice) {
    return statesByShape.computeIfAbsent(
        new Shape(slice.kind, slice.length),
        shape ->
            new ReducerState(
                Layout.builder().add("slice", shape.kind, shape.length).build(),
                CodecSpec.parse(reducerState.worldSize == 1 ? "none" : "int8:feedback=false"),
                reducerState.kernelChoice,
                reducerState.rank,
                reducerState.worldSize));
  }

  /**
   * Returns the call for one slice. {@code isStale} says whether the tensor may date from before
   * this worker caught up.
   */
  GradientRound round(Slice slice, Tensor whole, double weight, BooleanSupplier isStale) {
    CallSignature signature =
        CallSignature.of("flush \"" + name + "\"").with(SignatureField.FLUSH_SLICE, slice.index);
    return new GradientRound(signature, name, stateFor(slice), slice.viewIn(whole), weight, 1) {
      @Override
      public RoundInput prepare(boolean stale) {
        return super.prepare(stale || isStale.getAsBoolean());
      }

      /** The reducer's next step reports them. */
      @Override
      List<Integer> joinedRanks(RoundResult result) {
        return List.of();
      }
    };
  }

  /** Applies the result of a flush round that a joiner missed to its model. */
  void replay(int index, RoundResult result, ReplicatedState model) {
    if (index < 0 || index >= slices.size()) {
      throw new MalformedMessageException("sent a flush of a slice that the model does not have");
    }
    Slice slice = slices.get(index);
    round(slice, model.flushTensor(), 0, () -> true).replay(result);
    model.applyFlush(slice);
  }

  void close() {
    statesByShape.values().forEach(ReducerState::close);
  }
}
