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
import io.gradwire.djl.internal.BlockReplica;
import io.gradwire.djl.internal.Epochs;
import io.gradwire.djl.internal.ListenedConfig;
import io.gradwire.djl.internal.ThreadGradientCollector;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.io.IOException;
import org.jspecify.annotations.Nullable;

/**
 * A trainer whose every {@link #step} is the whole group's. Use it from one thread, and close it
 * before its model and its communicator.
 *
 * <p>An epoch ends when a dataset from {@link #iterateDataset} that has been trained on runs out,
 * or else when the listeners are told of one. A rank that gets there first applies the others'
 * updates until all have.
 */
public final class ReplicaTrainer extends Trainer {
  private final Optimizer optimizer;
  private final Communicator world;
  private final ReplicaOptions options;
  private final Epochs epochs = new Epochs(this::endEpoch);
  private @Nullable BlockReplica attached;

  /** The examples since the last step, by the batches' own count and by the inputs' first axis. */
  private long batchExamples;

  private long inputExamples;
  private boolean closed;

  ReplicaTrainer(Model model, TrainingConfig config, Communicator world, ReplicaOptions options) {
    super(model, ListenedConfig.ledBy(new Hook(), config));
    optimizer = config.getOptimizer();
    this.world = world;
    this.options = options;
  }

  /**
   * Initializes the model, and gives every rank the leader's weights and optimizer state, or this
   * one those of a group that is running. Every rank must call it; the first forward pass does so
   * otherwise.
   *
   * @throws IllegalArgumentException if the parameters cannot train this way, such as in fp64
   * @throws MismatchException if the ranks' models, optimizers or options differ
   */
  @Override
  public void initialize(Shape... shapes) {
    BlockReplica.requireUsableType(getModel());
    super.initialize(shapes);
    if (attached == null) {
      attached = BlockReplica.attach(getModel(), optimizer, world, options);
    }
  }

  /**
   * The counts and checkpoints of this trainer. Closing the trainer closes it.
   *
   * @throws IllegalStateException before {@link #initialize}
   */
  public Replica replica() {
    return attached().replica();
  }

  private BlockReplica attached() {
    if (attached == null) {
      throw new IllegalStateException(
          "the trainer has not met its group yet; call initialize(shapes) first");
    }
    return attached;
  }

  /**
   * Unlike the engine's own, this collector can be open while other threads train other models, and
   * it zeroes only the gradients of the models that this thread has trained with such trainers.
   * Open and close it on one thread.
   */
  @Override
  public GradientCollector newGradientCollector() {
    return ThreadGradientCollector.open(getManager().getEngine(), getModel().getBlock());
  }

  @Override
  public Iterable<Batch> iterateDataset(Dataset dataset) throws IOException, TranslateException {
    return epochs.watch(dataset, super.iterateDataset(dataset));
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
    if (attached == null) {
      initialize(input.getShapes());
    }
    inputExamples +=
        input.isEmpty() || input.head().isScalar() ? 1 : input.head().getShape().get(0);
    epochs.forwarded();
  }

  /**
   * Reduces the gradients and updates the model. This rank counts by its examples since the last
   * step: the sizes of {@code EasyTrain}'s batches, or else the first axis of what {@link #forward}
   * was given, or else 1.
   *
   * @throws GroupLostException if the group cannot go on
   */
  @Override
  public void step() {
    step((double) (batchExamples > 0 ? batchExamples : Math.max(1, inputExamples)));
  }

  /**
   * A step whose loss was the mean over so many things, such as the tokens that are not padding.
   *
   * @throws IllegalArgumentException if that is not a positive number
   */
  public void step(double examples) {
    long begin = System.nanoTime();
    attached().step(examples);
    forgetExamples();
    addMetric("step", begin);
    epochs.stepped();
  }

  private void forgetExamples() {
    batchExamples = 0;
    inputExamples = 0;
  }

  private void endEpoch() {
    if (!attached().endEpoch()) {
      forgetExamples();
    }
  }

  /** Closes the replica, as {@link Replica#close} describes, and then tells the listeners. */
  @Override
  public void close() {
    if (closed) {
      return;
    }
    closed = true;
    try {
      if (attached != null) {
        attached.replica().close();
      }
    } finally {
      super.close();
    }
  }

  /** DJL's would close the trainer, and so call the group from the finalizer's thread. */
  @Override
  @SuppressWarnings({"deprecation", "removal", "Finalize"})
  protected void finalize() {}

  /** Comes before the user's listeners, so that they see the epoch's final weights. */
  private static final class Hook extends TrainingListenerAdapter {
    @Override
    public void onTrainingBatch(Trainer trainer, BatchData data) {
      ((ReplicaTrainer) trainer).batchExamples += data.getBatch().getSize();
    }

    @Override
    public void onEpoch(Trainer trainer) {
      ((ReplicaTrainer) trainer).epochs.announced();
    }
  }
}
