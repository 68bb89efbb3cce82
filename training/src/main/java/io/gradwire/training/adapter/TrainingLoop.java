package io.gradwire.training.adapter;

import io.gradwire.Communicator;
import io.gradwire.training.DataAssignment;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.TrainingOptions;
import io.gradwire.training.internal.job.AdapterTrainingLoop;
import io.gradwire.training.internal.job.TrainingJobRunner;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.Optional;
import java.util.concurrent.CancellationException;
import java.util.function.Consumer;

/**
 * What a framework does in the one call that trains a model. {@link #of} makes one from a {@link
 * ModelAdapter}:
 *
 * <pre>{@code
 * TrainingLoop.of(adapter, batch -> model.backward(samples, batch), model::saveTo)
 *     .run(samples.size(), TrainingOptions.of(folder).epochs(3));
 * }</pre>
 */
public interface TrainingLoop {

  /** Writes a model in its framework's own format. */
  interface Exporter {
    /** Writes any files into a folder, which is empty. */
    void export(Path folder) throws IOException;
  }

  /**
   * The loop of a model that has an adapter.
   *
   * @param backward overwrites the adapter's gradient with the mean over the samples that have the
   *     given indexes
   */
  static TrainingLoop of(ModelAdapter adapter, Consumer<long[]> backward, Exporter exporter) {
    return new AdapterTrainingLoop(adapter, backward, exporter);
  }

  /** Attaches the model. It may be called again after {@link #close}. */
  Replica open(Communicator world, ReplicaOptions options) throws IOException;

  /** Trains on the batches of one pass over the assignment. */
  void trainEpoch(DataAssignment data) throws IOException;

  /** See {@link Exporter#export}. The model is still attached. */
  void export(Path folder) throws IOException;

  /** Closes the replica that {@link #open} has returned, and whatever belongs to it. */
  default void close(Replica replica) {
    replica.close();
  }

  /**
   * Trains the model together with the other workers. It joins the group, resumes from the options'
   * folder, assigns the data, saves checkpoints, and has one worker export the model into {@code
   * model-epoch-N} in that folder. When it returns, this worker's model has the final weights, even
   * if the job had finished before this worker started.
   *
   * <p>While it runs, a shutdown hook makes the workers save on SIGTERM, and this one leave.
   *
   * @param samples the size of the whole data set
   * @return the folder of the exported model on the worker that has exported it, and otherwise
   *     empty
   * @throws CancellationException if this worker has left because its JVM is shutting down
   * @throws UncheckedIOException if the data cannot be read, or a file cannot be written
   */
  default Optional<Path> run(long samples, TrainingOptions options) {
    return new TrainingJobRunner(this, samples, options).run();
  }
}
