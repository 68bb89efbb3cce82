package io.gradwire.djl;

import ai.djl.Model;
import ai.djl.ndarray.NDList;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.GradientCollector;
import ai.djl.training.Trainer;
import ai.djl.training.TrainingConfig;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.listener.TrainingListenerAdapter;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.translate.TranslateException;
import io.gradwire.Communicator;
import io.gradwire.GroupLostException;
import io.gradwire.MismatchException;
import io.gradwire.djl.internal.DelegatingTrainingConfig;
import io.gradwire.djl.internal.DjlBlockReplica;
import io.gradwire.djl.internal.EpochEndDetector;
import io.gradwire.djl.internal.ThreadLocalGradientCollector;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.io.IOException;
import org.jspecify.annotations.Nullable;

/**
 * A DJL trainer whose {@link #step} averages the gradients of all workers in the group. Use it from
 * one thread, and close it before its model and its communicator.
 *
 * <p>An epoch ends when the loop has trained on the last batch of a dataset from {@link
 * #iterateDataset}, or else when the listeners' {@code onEpoch} is called. A rank that finishes its
 * epoch early keeps applying the other ranks' updates until all have finished.
 */
public final class ReplicaTrainer extends Trainer {
  private final Optimizer optimizer;
  private final Communicator world;
  private final ReplicaOptions options;
  private final EpochEndDetector epochDetector = new EpochEndDetector(this::endEpoch);
  private @Nullable DjlBlockReplica blockReplica;

  /** The number of examples since the last step, by the sizes that the batches report. */
  private long batchExamples;

  /** The number of examples since the last step, by the first axis of the inputs. */
  private long inputExamples;

  private boolean closed;

  ReplicaTrainer(Model model, TrainingConfig config, Communicator world, ReplicaOptions options) {
    super(model, DelegatingTrainingConfig.withFirstListener(new ProgressListener(), config));
    optimizer = config.getOptimizer();
    this.world = world;
    this.options = options;
  }

  /**
   * Initializes the model, and copies the leader's weights and optimizer state to every rank. A
   * worker that joins a running group gets the group's current state. Every rank must call it;
   * otherwise the first forward pass does.
   *
   * @throws IllegalArgumentException if the parameters are not supported, such as in fp64
   * @throws MismatchException if the ranks' models, optimizers or options differ
   */
  @Override
  public void initialize(Shape... shapes) {
    DjlBlockReplica.requireUsableType(getModel());
    super.initialize(shapes);
    if (blockReplica == null) {
      blockReplica = new DjlBlockReplica(getModel(), optimizer, world, options);
    }
  }

  /**
   * Returns this trainer's replica, for its step counts and checkpoints. Closing the trainer closes
   * the replica.
   *
   * @throws IllegalStateException before {@link #initialize}
   */
  public Replica replica() {
    return requireAttached().replica();
  }

  private DjlBlockReplica requireAttached() {
    if (blockReplica == null) {
      throw new IllegalStateException(
          "the trainer is not initialized; call initialize(shapes) first");
    }
    return blockReplica;
  }

  /**
   * Opens a gradient collector for the calling thread. Unlike the engine's own, it can be open
   * while other threads train other models, and it zeroes only the gradients of the models that
   * this thread has trained with a {@code ReplicaTrainer}. Open and close it on the same thread.
   */
  @Override
  public GradientCollector newGradientCollector() {
    return ThreadLocalGradientCollector.open(getManager().getEngine(), getModel().getBlock());
  }

  @Override
  public Iterable<Batch> iterateDataset(Dataset dataset) throws IOException, TranslateException {
    return epochDetector.track(dataset, super.iterateDataset(dataset));
  }

  @Override
  public NDList forward(NDList input) {
    beginForward(input);
    return super.forward(input);
  }

  @Override
  public NDList forward(NDList data, NDList labels) {
    beginForward(data);
    return super.forward(data, labels);
  }

  private void beginForward(NDList input) {
    if (blockReplica == null) {
      initialize(input.getShapes());
    }
    inputExamples +=
        input.isEmpty() || input.head().isScalar() ? 1 : input.head().getShape().get(0);
    epochDetector.onForward();
  }

  /**
   * Averages the gradients over the group and updates the model. This rank's gradient is weighted
   * by its number of examples since the last step: the sizes of {@code EasyTrain}'s batches, or
   * else the first axis of the inputs to {@link #forward}, or else 1.
   *
   * @throws GroupLostException if the group cannot continue
   */
  @Override
  public void step() {
    step((double) (batchExamples > 0 ? batchExamples : Math.max(1, inputExamples)));
  }

  /**
   * Like {@link #step()}, with an explicit weight for this rank's gradient.
   *
   * @param examples the number of items that the loss was averaged over, such as the tokens that
   *     are not padding
   * @throws IllegalArgumentException if {@code examples} is not a positive, finite number
   */
  public void step(double examples) {
    long begin = System.nanoTime();
    requireAttached().step(examples);
    resetExampleCounts();
    addMetric("step", begin);
    epochDetector.onStep();
  }

  private void resetExampleCounts() {
    batchExamples = 0;
    inputExamples = 0;
  }

  private void endEpoch() {
    if (!requireAttached().endEpoch()) {
      resetExampleCounts();
    }
  }

  /** Closes the replica, as {@link Replica#close} describes, and then notifies the listeners. */
  @Override
  public void close() {
    if (closed) {
      return;
    }
    closed = true;
    try {
      if (blockReplica != null) {
        blockReplica.replica().close();
      }
    } finally {
      super.close();
    }
  }

  /**
   * Does nothing. DJL's finalizer would close the trainer, which would make collective calls on the
   * finalizer thread.
   */
  @Override
  @SuppressWarnings({"deprecation", "removal", "Finalize"})
  protected void finalize() {}

  /**
   * Counts examples and reports epoch ends. It runs before the user's listeners, so that they see
   * the epoch's final weights.
   */
  private static final class ProgressListener extends TrainingListenerAdapter {
    @Override
    public void onTrainingBatch(Trainer trainer, BatchData data) {
      ((ReplicaTrainer) trainer).batchExamples += data.getBatch().getSize();
    }

    @Override
    public void onEpoch(Trainer trainer) {
      ((ReplicaTrainer) trainer).epochDetector.onEpochCallback();
    }
  }
}
