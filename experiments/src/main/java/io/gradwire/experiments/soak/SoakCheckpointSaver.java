package io.gradwire.experiments.soak;

import io.gradwire.Communicator;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.GroupGradientReducer;
import io.gradwire.training.internal.agreement.ReplicaGroup;
import io.gradwire.training.internal.checkpoint.CheckpointContents;
import io.gradwire.training.internal.checkpoint.CheckpointFileName;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import io.gradwire.training.internal.checkpoint.RunLineage;
import java.nio.file.Path;
import java.util.function.Consumer;

/**
 * Checkpoints a soak worker's reducer as a replica would, in a separate folder for each rank. The
 * ranks take turns to skip several saves in a row, during which the others must keep the last
 * complete checkpoint.
 */
final class SoakCheckpointSaver implements CheckpointContents {
  private static final int ROUNDS_BETWEEN_SAVES = 96;
  private static final int SKIPPED_IN_A_ROW = 4;

  private final GroupCommunicator world;
  private final GroupGradientReducer reducer;
  private final Path folder;
  private final GroupCheckpointer checkpointer;

  SoakCheckpointSaver(Communicator communicator, GroupGradientReducer reducer, Path folders) {
    world = GroupCommunicator.of(communicator);
    this.reducer = reducer;
    folder = folderOf(folders, world.rank());
    checkpointer = new GroupCheckpointer(ReplicaGroup.of(world), this, RunLineage.start(1, 1));
    reducer.countSaves(checkpointer.vote());
  }

  static Path folderOf(Path folders, int rank) {
    return folders.resolve("rank-" + rank);
  }

  /**
   * Saves if a checkpoint is due. Called after each of the reducer's rounds, which is every third
   * round.
   */
  void afterRound(long round) {
    long turn = round / ROUNDS_BETWEEN_SAVES / SKIPPED_IN_A_ROW;
    boolean skips = turn % 2 == 1 && turn / 2 % world.size() == world.rank();
    if (round % ROUNDS_BETWEEN_SAVES == 2 && !skips) {
      checkpointer.save(folder, round);
    }
  }

  @Override
  public String kind() {
    return "soak";
  }

  @Override
  public boolean write(Path file, Consumer<CheckpointWriter> header) {
    CheckpointWriter writer = new CheckpointWriter(kind());
    header.accept(writer);
    return reducer.withState(state -> world.save(() -> state.save(writer), file));
  }

  @Override
  public void requireCompatible(CheckpointFileName file, CheckpointEntryReader in) {
    throw new UnsupportedOperationException("a soak test never resumes from a checkpoint");
  }

  @Override
  public void load(Selection selection) {
    throw new UnsupportedOperationException("a soak test never resumes from a checkpoint");
  }
}
