package io.gradwire.training;

import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import java.nio.file.Path;
import java.util.OptionalDouble;
import org.jspecify.annotations.Nullable;

/**
 * One stage of one replica of a model that is split over workers. Use it from one thread, and close
 * it before its communicator.
 *
 * <p>All the stages of a replica call {@link #train}, {@link #evaluate}, {@link #endEpoch} and
 * {@link #sync} in the same order, and all workers save and restore together. If one of these
 * throws, for any cause but a checkpoint that cannot be written or read, the pipeline has ended on
 * every worker: close it, and resume from a checkpoint. Do not implement this interface; later
 * versions add methods.
 *
 * <p>In an elastic job, a worker that throws or is lost stops only its own replica. The other
 * stages of that replica go on making their calls, which skip their batches and apply the other
 * replicas' steps. A worker that is started in its place gets the stage from another replica. Its
 * calls return at once until it comes to the batch that its replica is at, so a program must choose
 * its batches by {@link #step} or {@link #epoch}.
 *
 * <p>A pipeline that is opened on the same communicator again, with the same split, continues its
 * run if it is at the step where the last one closed. Its checkpoints then replace the earlier
 * ones.
 *
 * @param <T> the framework's type for a batch of inputs or labels
 */
public interface Pipeline<T> extends Replica {
  /** This worker's stage, from 0. */
  int stage();

  /** Which copy of the whole model this worker belongs to, from 0. */
  int replica();

  /** The number of copies of the whole model. */
  int replicas();

  /**
   * Whether this worker's replica had all its stages as of the latest call. In an elastic job it is
   * false from the loss of a stage until its replacement trains.
   */
  boolean isReplicaRunning();

  /**
   * Trains on one batch. All the stages of a replica call it with the same samples.
   *
   * @param samples an id for each sample, which stays the same from epoch to epoch
   * @param inputs read only by the first stage
   * @param labels read only by the last stage
   * @return the batch's mean loss on the last stage, and empty on the others or if the replica is
   *     stopped
   * @throws MismatchException if the previous stage has other samples, or makes another call
   * @throws GroupLostException if a worker is lost or its stage has thrown; in an elastic job, only
   *     if a stage has no worker left, no replica can run, or this worker was evicted
   */
  OptionalDouble train(long[] samples, @Nullable T inputs, @Nullable T labels);

  /**
   * Runs a batch forward only, with exact activations, and returns the loss as {@link #train} does.
   */
  OptionalDouble evaluate(int examples, @Nullable T inputs, @Nullable T labels);

  /**
   * Ends an epoch together with the other replicas, which may have had other numbers of batches.
   */
  void endEpoch();

  /** The bytes of activations and of their gradients that this worker has sent. */
  long activationBytesSent();

  /**
   * Starts reading the activation buffers of a later batch from disk while this worker trains. It
   * involves no other worker and changes no result. {@link #train} prefetches its own batch, which
   * is too late only for the first micro-batch.
   */
  void prefetch(long[] samples);

  /**
   * Writes this worker's weights, optimizer state, residuals and activation buffers to a folder,
   * which all workers may share. The checkpoint is complete once every worker has written its
   * files. Older checkpoints are then deleted, except the previous one.
   */
  @Override
  void save(Path folder);

  /**
   * Loads the newest checkpoint that every worker finished writing. It must have been saved with
   * the same stages, and with any number of replicas.
   */
  @Override
  void restore(Path folder);
}
