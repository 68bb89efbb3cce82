package io.gradwire.training.internal;

import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import java.nio.file.Path;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** Saves and restores a gradient reducer's residuals in a replica's checkpoint. */
final class ReducerResiduals implements WholeFiles.Residuals {

  private final Member world;
  private final Reducer reducer;
  private final String prefix;
  private final Consumer<Contents> more;

  /**
   * Stores the reducer's entries under a prefix.
   * @param more adds further entries to the checkpoint
   */
  ReducerResiduals(Member world, Reducer reducer, String prefix, Consumer<Contents> more) {
    this.world = world;
    this.reducer = reducer;
    this.prefix = prefix;
    this.more = more;
  }

  private void withState(Consumer<ReducerState> work) {
    reducer.withState(
        state -> {
          work.accept(state);
          return state;
        });
  }

  @Override
  public boolean write(Supplier<Contents> contents, Path file) {
    return reducer.withState(
        state ->
            world.save(
                () -> {
                  Contents all = contents.get();
                  all.putAll(state.save(new Contents(ReducerState.KIND)), name -> prefix + name);
                  more.accept(all);
                  return all;
                },
                file));
  }

  @Override
  public boolean areIn(Checkpoint in) {
    return ReducerState.isIn(in.under(prefix));
  }

  @Override
  public void requireFit(Checkpoint in) {
    withState(state -> state.requireFit(in.under(prefix)));
  }

  @Override
  public long stepsIn(Checkpoint in) {
    return ReducerState.stepsIn(in.under(prefix));
  }

  @Override
  public void restart(long steps) {
    withState(state -> state.restart(steps));
  }

  @Override
  public void add(Checkpoint in, double scale) {
    withState(state -> state.add(in.under(prefix), scale));
  }
}
