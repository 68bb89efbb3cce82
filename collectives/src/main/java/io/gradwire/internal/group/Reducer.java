package io.gradwire.internal.group;

import io.gradwire.GradientReducer;
import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.internal.call.Collective;
import io.gradwire.internal.call.FlushRounds;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.call.Reduction;
import io.gradwire.internal.call.Reductions;
import io.gradwire.internal.call.SaveVote;
import io.gradwire.internal.call.SharedModel;
import io.gradwire.internal.exchange.Call;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The implementation of {@link GradientReducer}. It runs the steps of a {@link Reduction} as calls of a {@link Member}. */
public final class Reducer implements GradientReducer {
  private static final Logger LOG = LoggerFactory.getLogger(Reducer.class);

  private final Member world;
  private final Reductions all;
  private final Reduction reduction;
  private final Runnable residual;

  Reducer(Member world, Reductions all, Reduction reduction) {
    this.world = world;
    this.all = all;
    this.reduction = reduction;
    residual =
        world.gateway().watch().residual(reduction.name(), reduction.state()::residualSquares);
  }

  /** See {@link Reduction#share}. */
  public void share(SharedModel model) {
    reduction.share(model);
  }

  /** See {@link Reduction#countSaves}. */
  public void countSaves(SaveVote vote) {
    reduction.countSaves(vote);
  }

  /** Returns how many of the communicator's reducers have a model to send to joiners. */
  public int sharedModels() {
    return call(() -> all.models().size());
  }

  private <T> T call(Supplier<T> body) {
    return world
        .desk()
        .call(
            () -> {
              if (!all.isOpen(reduction)) {
                throw new IllegalStateException(
                    "the reducer \"" + reduction.name() + "\" is closed");
              }
              return body.get();
            });
  }

  @Override
  public Round reduce(Tensor gradient, double weight) {
    if (weight > 0) {
      world.gateway().stepBegins();
    }
    return reduce(gradient, weight, UnaryOperator.identity());
  }

  @Override
  public CompletableFuture<Round> reduceAsync(Tensor gradient, double weight) {
    reduction.check(gradient, weight);
    return world.desk().later(() -> reduce(gradient, weight));
  }

  /** Reduces, and requires the ranks to agree also on the fields that {@code more} adds to the call's signature. */
  public Round reduce(Tensor gradient, double weight, UnaryOperator<Call> more) {
    reduction.check(gradient, weight);
    return call(
        () -> {
          Collective<Round> step =
              reduction.step(gradient, weight, world.view().members().size(), more);
          Round round = world.run(all.staleWeights().guardReduce(reduction.name(), weight, step));
          residual.run();
          reduction.countNotFinite(round);
          return round;
        });
  }

  @Override
  public void markWeightsCurrent() {
    call(
        () -> {
          all.staleWeights().markCurrent(reduction.name());
          return true;
        });
  }

  /** Returns the slices for which {@link #flush} must be called, in order. */
  public List<FlushRounds.Slice> flushSlices() {
    return reduction.flushSlices();
  }

  /** Replaces a slice by the exact weighted mean of its elements, bypassing the codec and its state. */
  public Round flush(FlushRounds.Slice slice, Tensor whole, double weight) {
    reduction.check(whole, weight);
    return call(() -> world.run(reduction.flush(slice, whole, weight)));
  }

  /** Returns the number of rounds so far with a nonzero total weight. Call it only inside a round. */
  public long steps() {
    return reduction.state().steps();
  }

  /** Applies {@code work} to the reducer's state, as a call of the communicator. */
  public <T> T withState(Function<ReducerState, T> work) {
    return call(() -> work.apply(reduction.state()));
  }

  @Override
  public void save(Path file) {
    withState(state -> world.save(() -> state.saveAs(world.rank(), world.view().members()), file));
  }

  @Override
  public void restore(Path file) {
    withState(
        state -> {
          if (world.view().isJoining()) {
            LOG.info(
                "Not restoring {}: a worker that joins a running group starts without residuals",
                file);
            return false;
          }
          state.restore(file, world.rank());
          return true;
        });
  }

  @Override
  public void close() {
    world
        .desk()
        .between(
            () -> {
              try {
                if (all.isOpen(reduction) && world.isIntact()) {
                  all.staleWeights().requireCurrent(reduction.name());
                }
              } finally {
                all.close(reduction);
              }
            });
  }
}
