package io.gradwire.training.internal.modelstate;

import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import java.nio.file.Path;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** Saves and restores a gradient reducer's residuals in a replica's checkpoint. */
public final class ReducerResiduals implements ReplicaCheckpoint.Residuals {

  private final GroupCommunicator world;
  private final GroupGradientReducer reducer;
  private final String prefix;
  private final Consumer<CheckpointWriter> extraEntries;

  /**
   * Stores the reducer's entries under a prefix.
   *
   * @param extraEntries adds further entries to the checkpoint
   */
  public ReducerResiduals(
      GroupCommunicator world,
      GroupGradientReducer reducer,
      String prefix,
      Consumer<CheckpointWriter> extraEntries) {
    this.world = world;
    this.reducer = reducer;
    this.prefix = prefix;
    this.extraEntries = extraEntries;
  }

  private void withState(Consumer<ReducerState> work) {
    reducer.withState(
        state -> {
          work.accept(state);
          return state;
        });
  }

  @Override
  public boolean write(Supplier<CheckpointWriter> writer, Path file) {
    return reducer.withState(
        state ->
            world.save(
                () -> {
                  CheckpointWriter all = writer.get();
                  all.putAll(
                      state.save(new CheckpointWriter(ReducerState.KIND)), name -> prefix + name);
                  extraEntries.accept(all);
                  return all;
                },
                file));
  }

  @Override
  public boolean areIn(CheckpointEntryReader in) {
    return ReducerState.isStoredIn(in.withPrefix(prefix));
  }

  @Override
  public void requireCompatible(CheckpointEntryReader in) {
    withState(state -> state.requireCompatible(in.withPrefix(prefix)));
  }

  @Override
  public long stepsIn(CheckpointEntryReader in) {
    return ReducerState.stepsIn(in.withPrefix(prefix));
  }

  @Override
  public void restart(long steps) {
    withState(state -> state.resetToStep(steps));
  }

  @Override
  public void add(CheckpointEntryReader in, double scale) {
    withState(state -> state.addResiduals(in.withPrefix(prefix), scale));
  }
}
