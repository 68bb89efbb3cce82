package io.gradwire.workloads.internal.soak;

import io.gradwire.Communicator;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import io.gradwire.training.internal.CheckpointState;
import io.gradwire.training.internal.Checkpoints;
import io.gradwire.training.internal.Company;
import io.gradwire.training.internal.checkpoint.CheckpointFile;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.nio.file.Path;
import java.util.function.Consumer;

/** Checkpoints a soak worker's reducer as a replica would, in a separate folder for each rank. The ranks take turns to skip several saves in a row, during which the others must keep the last complete checkpoint. */
final class SoakSaver implements CheckpointState {
  private static final int ROUNDS_BETWEEN_SAVES = 96;
  private static final int MISSED_IN_A_ROW = 4;

  private final Member world;
  private final Reducer reducer;
  private final Path folder;
  private final Checkpoints checkpoints;

  SoakSaver(Communicator communicator, Reducer reducer, Path folders) {
    world = Member.of(communicator);
    this.reducer = reducer;
    folder = CheckpointWatch.folderOf(folders, world.rank());
    checkpoints = new Checkpoints(Company.of(world), this, RunLineage.start(1, 1));
    reducer.countSaves(checkpoints.vote());
  }

  /** Saves if a checkpoint is due. Called after each of the reducer's rounds, which is every third round. */
  void after(long round) {
    long turn = round / ROUNDS_BETWEEN_SAVES / MISSED_IN_A_ROW;
    boolean misses = turn % 2 == 1 && turn / 2 % world.size() == world.rank();
    if (round % ROUNDS_BETWEEN_SAVES == 2 && !misses) {
      checkpoints.save(folder, round);
    }
  }

  @Override
  public String kind() {
    return "soak";
  }

  @Override
  public boolean write(Path file, Consumer<Contents> header) {
    Contents contents = new Contents(kind());
    header.accept(contents);
    return reducer.withState(state -> world.save(() -> state.save(contents), file));
  }

  @Override
  public void requireFit(CheckpointFile file, Checkpoint in) {
    throw new UnsupportedOperationException("a soak test never resumes from a checkpoint");
  }

  @Override
  public void take(Found found) {
    throw new UnsupportedOperationException("a soak test never resumes from a checkpoint");
  }
}
