package io.gradwire.training.internal;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.training.internal.checkpoint.CheckpointFile;
import io.gradwire.training.internal.checkpoint.CheckpointFolder;
import io.gradwire.training.internal.checkpoint.CheckpointId;
import java.nio.file.Path;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/** What the files of {@link Checkpoints} hold: a whole model, a shard or a pipeline's stage. */
public interface CheckpointState {
  /**
   * The checkpoint that the ranks have chosen.
   *
   * @param heirs its files of this stage in the order of their ranks, each with the one member that
   *     takes it
   * @param own the files that this member takes, in that order
   * @param any one of the files of this stage, if this member sees any
   * @param sameRank the file that this member's rank saved, if it takes that
   * @param scale for residuals. The result is a mean over the ranks, so this keeps what they will
   *     add to the model. At their own speeds there is no mean, and it is 1.
   */
  record Found(
      Path folder,
      CheckpointId id,
      Map<CheckpointFile, Integer> heirs,
      Map<CheckpointFile, Checkpoint> own,
      @Nullable Checkpoint any,
      @Nullable Checkpoint sameRank,
      double scale) {}

  /** The kind of checkpoint container. */
  String kind();

  /** Writes a file with what {@code header} adds. Returns false if this worker may not. */
  boolean write(Path file, Consumer<Contents> header);

  /** Throws a {@link CheckpointException} unless {@link #take} can use the file. */
  void requireFit(CheckpointFile file, Checkpoint in);

  /** Every rank calls it, once all have found their files fit. */
  void take(Found found);

  /** Whether one rank's file is a complete checkpoint. */
  default boolean isWhole() {
    return false;
  }

  /** Whether the model needs every rank's file. */
  default boolean isSharded() {
    return false;
  }

  /** Ranks that are this far apart hold the same stage of the model. */
  default int stages() {
    return 1;
  }

  /** The files in a folder, and where they are. */
  default Map<CheckpointFile, Path> list(CheckpointFolder folder) {
    return folder.list().stream().collect(Collectors.toMap(file -> file, folder::resolve));
  }
}
