package io.gradwire.training;

import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;

/**
 * One worker's copy of a model that a group trains together. Use it from the training thread, and
 * close it before its communicator. Do not implement it; later versions add methods.
 *
 * <p>A model that is attached to the same communicator again, with the same layout, continues its
 * run if it is the same object or is at the step where the last replica closed. Its checkpoints
 * then replace the earlier ones. With a folder for each machine, it deletes nothing until its
 * second save.
 */
public interface Replica extends AutoCloseable {
  /**
   * The number of updates so far, including those that the model had made before it was attached.
   * It is the same on every rank; under local updates, only while the weights are the same too.
   */
  long step();

  /** The number of completed epochs, including those from before the model was attached. */
  long epoch();

  /** The compression in use, including the options that it took from the model's optimizer. */
  Compression compression();

  /**
   * The round of the latest update, if there has been one. Under local updates, the latest exchange
   * waited for.
   */
  Optional<Round> lastRound();

  /**
   * Divides a data set among the workers, so that the group trains on each sample once in an epoch,
   * in a seeded order. A lost worker's samples go to the others, a joiner takes up the running
   * epoch, and checkpoints keep the position. Every rank calls it once, with the same arguments,
   * before or after {@link #resume}.
   *
   * <p>A pipeline's replicas, and workers that train through parameter servers, each get the same
   * samples in every epoch instead. See {@link #missingShards}.
   *
   * @param size the number of samples in the whole data set
   * @param batchSize the samples in one worker's batch
   * @throws IllegalArgumentException if there are fewer samples than workers, or a checkpoint has
   *     been loaded in the middle of an epoch with another size or seed
   */
  DataAssignment assignData(long size, int batchSize, long seed);

  /**
   * The ranks, or a pipeline's replicas, that had no worker in the latest step, so that nobody
   * trained on their data. Each change is also logged. It is empty while {@link #assignData} moves
   * their samples to the others, and under {@code ssp} and {@code async}.
   */
  List<Integer> missingShards();

  /**
   * Brings all ranks to the same weights. It applies the updates of ranks that still have batches,
   * until all ranks have called this, and then checks that all weights are equal. The end of an
   * epoch does the same, so only a loop that feeds single batches needs it.
   */
  void sync();

  /**
   * Writes the weights, optimizer state, counts, and this rank's residuals and random state to a
   * file of its own in a folder, which all ranks may share. It deletes older checkpoints of this
   * run, but keeps the one before and the newest that all ranks have written. Call it on every rank
   * at the same {@link #step}; a rank that does not loses its residuals on a resume. Under local
   * updates it does a {@link #sync} first, and fails if other ranks train on. A worker that is
   * joining, evicted ones included, writes nothing.
   *
   * @throws UncheckedIOException if it cannot be written; the earlier checkpoint is then unchanged
   * @throws CheckpointException if another running job is using the folder
   */
  void save(Path folder);

  /**
   * Loads the newest checkpoint in the ranks' folders, which any number of workers may have saved.
   * Every rank must call it. A worker that is joining already has the group's state, and keeps
   * that.
   *
   * @throws CheckpointException on every rank, if there is no checkpoint, a file is damaged,
   *     foreign or too new, or the folders hold another run's or job's checkpoints; nothing has
   *     changed. Also on a joining worker whose folder holds a checkpoint that the group has not
   *     resumed from.
   */
  void restore(Path folder);

  /**
   * Like {@link #restore}, but returns false if no rank has a checkpoint. Like {@link #save}, it
   * locks the folder against other jobs until the replica is closed.
   *
   * @throws CheckpointException also if another running job is using the folder
   */
  boolean resume(Path folder);

  /**
   * Detaches from the model and restores its original configuration. If this rank's weights have
   * changed since the last sync or epoch end, it first checks that all ranks are closing with the
   * same weights, or under local updates makes them the same. It does not wait for ranks that still
   * have batches. If the group is elastic and the others still train, this worker leaves the group
   * instead.
   *
   * @throws MismatchException if the weights differ, or others still train and cannot do without
   *     this worker; those fail too
   */
  @Override
  void close();
}
