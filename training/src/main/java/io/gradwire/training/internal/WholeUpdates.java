package io.gradwire.training.internal;

import io.gradwire.Round;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import java.nio.file.Path;
import java.util.Optional;
import java.util.function.Supplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Every rank gets the whole mean gradient from a reducer, and runs the whole optimizer. Each rank's
 * checkpoint has the model and its own residuals.
 */
final class WholeUpdates implements Updates, Checkpoints.State {
  private static final Logger LOG = LoggerFactory.getLogger(WholeUpdates.class);
  private static final String KIND = "replica";
  private static final String CHECKSUM = "replica/checksum";

  private final Member world;
  private final Reducer reducer;
  private final ModelState model;
  private final Accumulator accumulator;
  private final Checkpoints checkpoints;

  WholeUpdates(Member world, Reducer reducer, ModelState model, Accumulator accumulator) {
    this.world = world;
    this.reducer = reducer;
    this.model = model;
    this.accumulator = accumulator;
    checkpoints = new Checkpoints(world, KIND, this);
  }

  @Override
  public void start() {
    reducer.share(model);
    if (world.asMember(() -> EqualStart.run(world, model, true, 0)).isEmpty()) {
      world.catchUp();
      LOG.info("Rank {} has the running group's model as of step {}", world.rank(), model.step());
    }
  }

  @Override
  public Round reduce(double examples) {
    return reducer.reduce(model.gradient(), examples, model::place);
  }

  @Override
  public <T> T guard(Supplier<T> calls) {
    return calls.get();
  }

  @Override
  public boolean isExact() {
    return true;
  }

  @Override
  public void makeExact() {}

  @Override
  public boolean endsTogether() {
    return world.isIntact() && !world.view().isJoining();
  }

  @Override
  public void save(Path folder) {
    checkpoints.save(folder, model.step());
  }

  @Override
  public boolean resume(Path folder) {
    Optional<Boolean> found = world.asMember(() -> checkpoints.restore(folder));
    if (found.isEmpty()) {
      world.catchUp();
    }
    return found.orElse(true);
  }

  boolean verify(Path folder) {
    return checkpoints.verify(folder);
  }

  @Override
  public boolean write(Path file) {
    return reducer.withState(
        state ->
            world.save(
                () -> {
                  Contents contents =
                      state.save(new Contents(KIND)).put(CHECKSUM, model.checksum());
                  model.save(contents);
                  accumulator.save(contents);
                  return contents;
                },
                file));
  }

  @Override
  public void requireFit(CheckpointFile file, Checkpoint in) {
    reducer.withState(
        state -> {
          state.requireFit(in);
          return in.number(CHECKSUM);
        });
    model.requireFit(in);
    accumulator.requireFit(in, model.gradient().length());
  }

  /** Loads the model from any file, and adds the residuals of this rank's own. */
  @Override
  public void take(Checkpoints.Found found) {
    Checkpoint any = found.any();
    if (any != null) {
      model.load(any);
    }
    long steps =
        EqualStart.run(world, model, any != null, any == null ? 0 : ReducerState.stepsIn(any));
    long checksum = model.checksum();
    accumulator.clear();
    reducer.withState(
        state -> {
          state.restart(steps);
          for (Checkpoint in : found.own().values()) {
            if (in.number(CHECKSUM) == checksum) {
              state.add(in, found.scale());
              accumulator.add(in, model.gradient());
            } else {
              LOG.warn(
                  "Going on without the residuals of {}",
                  in.refusal("it is from another run than the other files of its step")
                      .getMessage());
            }
          }
          return state;
        });
  }

  @Override
  public void close() {
    reducer.close();
  }
}
