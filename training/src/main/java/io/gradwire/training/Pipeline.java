package io.gradwire.training;

import java.util.OptionalDouble;
import org.jspecify.annotations.Nullable;

/**
 * One stage of one replica of a model that is split over workers.
 *
 * @param <T> the framework's type for a batch of inputs or labels
 */
public interface Pipeline<T> extends Replica {
  /** This worker's stage, from 0. */
  int stage();

  /** Which copy of the whole model this worker belongs to, from 0. */
  int replica();

  int replicas();

  /**
   * Trains on one batch. All the stages of a replica call it with the same samples.
   *
   * @param samples an id for each, which stays the same from epoch to epoch
   * @param inputs read only by the first stage
   * @param labels read only by the last
   * @return on the last stage the batch's mean loss, and on the others nothing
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
}
