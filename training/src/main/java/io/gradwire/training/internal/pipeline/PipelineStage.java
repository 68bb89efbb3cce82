package io.gradwire.training.internal.pipeline;

import io.gradwire.Communicator;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.training.internal.SynchronousReplica;
import java.util.function.Consumer;
import java.util.function.ObjIntConsumer;

/**
 * One stage of a split model, as a framework adapter implements it for {@link PipelineWorker}. A
 * tensor that it returns holds the examples end to end, and is valid only until the next call.
 *
 * @param <T> the framework's type for a batch of inputs or labels
 */
public interface PipelineStage<T> extends AutoCloseable {
  /**
   * Creates the replica that keeps this stage equal to the same stage of the other replicas. It is
   * called once.
   */
  SynchronousReplica replicate(Communicator stageReplicas, Compression gradients);

  /** The length of a batch's first dimension. */
  long examplesIn(T batch);

  /** Starts a training batch from a gradient of zero. */
  void beginBatch();

  /** Starts a pass of the first stage. */
  Pass<T> begin(MicroBatch microBatch, boolean training, T inputs);

  /** Starts a pass of a later stage, on a tensor that {@code fill} overwrites. */
  Pass<T> begin(
      MicroBatch microBatch, boolean training, long[] shape, DataType type, Consumer<Tensor> fill);

  /** Has the replica reduce the batch's mean gradient, and applies the update. */
  void update(int examples);

  /** Has the replica end an epoch, and counts it in the model. */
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

  /** A micro-batch's activations, with the shape of one example. */
  @SuppressWarnings("ArrayRecordComponent") // It is never compared.
  record Activations(long[] shape, Tensor values) {}

  /**
   * One micro-batch's forward and backward pass through the stage. Several may be open at once, and
   * they end in the order in which they began.
   */
  interface Pass<T> extends AutoCloseable {
    /** Runs the forward pass of any stage but the last. */
    Activations forward();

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
