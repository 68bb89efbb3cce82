package io.gradwire.training.adapter;

import io.gradwire.Communicator;
import io.gradwire.MismatchException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.training.Pipeline;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.internal.pipeline.PipelineWorker;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.ObjIntConsumer;

/**
 * One stage of a split model, which an adapter implements in order to offer a {@link Pipeline}. A
 * tensor that it returns holds the examples end to end, and need be valid only until the next call.
 * The thread that calls the pipeline makes all calls.
 *
 * @param <T> the framework's type for a batch of inputs or labels
 */
public interface PipelineStage<T> extends AutoCloseable {
  /**
   * Starts a pipeline on every rank of the world, or on none. Closing it closes the stage.
   *
   * @param split describes how the model is split, in the same text on all ranks
   * @param stageFactory creates this worker's stage, or throws if the model cannot be split
   * @throws IllegalArgumentException on every rank, if a factory throws
   * @throws MismatchException if the ranks' options or splits differ
   */
  static <T> Pipeline<T> openPipeline(
      Communicator world,
      PipelineOptions options,
      String split,
      Function<StageCoordinates, PipelineStage<T>> stageFactory) {
    return PipelineWorker.open(world, options, split, stageFactory);
  }

  /**
   * Calls {@link ReplicaDriver#open} for this stage's model with these arguments, and returns the
   * replica, which the pipeline closes. It is called once.
   *
   * @param stageReplicas the workers that run the same stage
   */
  ReplicaDriver replicate(Communicator stageReplicas, ReplicaOptions options);

  /** The length of a batch's first dimension. */
  long examplesIn(T batch);

  /** Starts a training batch from a gradient of zero. */
  void beginBatch();

  /** Starts a pass of the first stage, on its examples among the whole batch's inputs. */
  Pass<T> begin(MicroBatch microBatch, boolean training, T inputs);

  /**
   * Starts a pass of a later stage. It allocates the input, and has {@code fill} overwrite that.
   *
   * @param shape the shape of one example
   */
  Pass<T> begin(
      MicroBatch microBatch, boolean training, long[] shape, DataType type, Consumer<Tensor> fill);

  /** Ends a training batch: calls {@link ReplicaDriver#onBatch}, and applies any pending update. */
  void update(int examples);

  /**
   * Drops the gradient, and ends the training batch if one has begun, whose passes are closed by
   * then. An elastic pipeline calls it around a step in which this stage has no whole batch. A
   * stage whose {@link #beginBatch} clears everything need do nothing.
   */
  default void discardGradient() {}

  /** Calls {@link ReplicaDriver#endEpoch}, and counts the epoch if the model has a counter. */
  void endEpoch();

  /**
   * If the worker holds the full model, calls {@code broadcast} with each stage's weights and
   * number to fill them in.
   */
  default void gatherFullModel(ObjIntConsumer<Tensor> broadcast) {}

  /**
   * Whether the worker's full model lacks what the other stages have learned since {@link
   * #gatherFullModel}.
   */
  default boolean isFullModelStale() {
    return false;
  }

  @Override
  void close();

  /**
   * One micro-batch's forward and backward pass through the stage. Several may be open at once, and
   * they end in the order in which they began.
   */
  interface Pass<T> extends AutoCloseable {
    /** Runs the forward pass of any stage but the last, and returns the activations. */
    Tensor forward();

    /** The shape of one example's activations, once {@link #forward} has run. */
    long[] outputShape();

    /**
     * Runs the backward pass and adds to the stage's gradient. {@code fill} writes the gradient of
     * the activations.
     */
    void backward(Consumer<Tensor> fill);

    /**
     * Runs the last stage forward, and in training backward too.
     *
     * @param labels the labels of the whole batch
     * @return what the micro-batch adds to the batch's loss
     */
    double finish(T labels);

    /** The gradient of a later stage's input, once the pass has gone backward. */
    Tensor inputGradient();

    @Override
    void close();
  }
}
