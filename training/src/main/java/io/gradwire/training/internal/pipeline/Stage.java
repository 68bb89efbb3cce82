package io.gradwire.training.internal.pipeline;

import io.gradwire.Communicator;
import io.gradwire.compress.Compression;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.training.internal.SynchronousReplica;
import java.util.function.Consumer;
import java.util.function.ObjIntConsumer;

/**
 * A framework's part of a split model. A tensor that it hands out holds the examples end to end,
 * and is used only until the next call.
 *
 * @param <T> the framework's type for a batch of inputs or labels
 */
public interface Stage<T> extends AutoCloseable {
  /** Makes this stage the same as its twins in the other replicas. It is called once. */
  SynchronousReplica replicate(Communicator twins, Compression gradients);

  /** The length of a batch's first dimension. */
  long examplesIn(T batch);

  /** Starts a training batch from a gradient of zero. */
  void beginBatch();

  /** Starts a pass of the first stage. */
  Pass<T> begin(MicroBatch part, boolean training, T inputs);

  /** Starts a pass of a later stage, on a tensor that {@code fill} overwrites. */
  Pass<T> begin(
      MicroBatch part, boolean training, long[] shape, DataType type, Consumer<Tensor> fill);

  /** Has the replica reduce the batch's mean gradient, and applies the update. */
  void update(int examples);

  /** Has the replica end an epoch, and counts it in the model. */
  void endEpoch();

  /**
   * Where the worker holds the whole model, has {@code share} fill in every stage's weights, by the
   * stage's number.
   */
  default void assemble(ObjIntConsumer<Tensor> share) {}

  /** Whether the worker's whole model lacks what the other stages have learned since then. */
  default boolean needsAssembly() {
    return false;
  }

  @Override
  void close();

  /** A micro-batch's activations, with the shape of one example. */
  @SuppressWarnings("ArrayRecordComponent") // It is never compared.
  record Activations(long[] shape, Tensor values) {}

  /**
   * A micro-batch on its way through the stage. Several may be open at once, and they end in the
   * order in which they began.
   */
  interface Pass<T> extends AutoCloseable {
    /** Runs a stage other than the last forward. */
    Activations forward();

    /** Adds to the stage's gradient, given that of the activations, which {@code fill} writes. */
    void backward(Consumer<Tensor> fill);

    /**
     * Runs the last stage forward, and in training backward too.
     *
     * @param labels of the whole batch
     * @return what the micro-batch adds to the batch's loss
     */
    double finish(T labels);

    /** The gradient of a later stage's input, once the pass has gone backward. */
    Tensor inputGradient();

    @Override
    void close();
  }
}
