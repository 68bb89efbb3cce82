package io.gradwire.training.internal.checkpoint;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import java.nio.file.Path;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * The state that {@link GroupCheckpointer} saves and restores: a full model, a shard or a
 * pipeline's stage.
 */
public interface CheckpointContents {
  /**
   * The checkpoint that the ranks have chosen to resume from, as this member sees it.
   *
   * @param readerByFile the files of this stage in rank order, each with the one member that loads
   *     it
   * @param assigned the open files that this member loads, in rank order
   * @param anyFile one open file of this stage, or null if this member sees none
   * @param ownRankFile the file that this member's rank saved, if this member loads it
   * @param residualScale the factor for residuals: the current number of members over the number
   *     that saved. A round averages over the ranks, so this preserves what the residuals will add
   *     to the model. It is 1 under ssp and async, which do not average.
   */
  record Selection(
      Path folder,
      CheckpointId id,
      Map<CheckpointFileName, Integer> readerByFile,
      Map<CheckpointFileName, CheckpointEntryReader> assigned,
      @Nullable CheckpointEntryReader anyFile,
      @Nullable CheckpointEntryReader ownRankFile,
      double residualScale) {}

  /** The kind of checkpoint container. */
  String kind();

  /**
   * Writes this worker's file, including the entries that {@code header} adds. Returns false,
   * without writing, if this worker is not currently a member.
   */
  boolean write(Path file, Consumer<CheckpointWriter> header);

  /** Throws a {@link CheckpointException} unless {@link #load} can use the file. */
  void requireCompatible(CheckpointFileName file, CheckpointEntryReader in);

  /** Loads the checkpoint. Every rank calls it, after all ranks have checked their files. */
  void load(Selection selection);

  /** Whether one rank's file is a complete checkpoint. */
  default boolean isSingleFile() {
    return false;
  }

  /** Whether the model needs every rank's file. */
  default boolean isSharded() {
    return false;
  }

  /** The number of pipeline stages. Rank r holds stage r mod this number. */
  default int stages() {
    return 1;
  }

  /** Lists the checkpoint files in a folder, with their paths. */
  default Map<CheckpointFileName, Path> list(CheckpointFolder folder) {
    return folder.list().stream().collect(Collectors.toMap(file -> file, folder::resolve));
  }
}
