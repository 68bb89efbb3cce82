package io.gradwire.experiments.train.run;

import io.gradwire.Communicator;
import io.gradwire.compress.Tensor;
import io.gradwire.experiments.data.ExampleSet;
import io.gradwire.training.PipelineOptions;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import org.jspecify.annotations.Nullable;

/**
 * The model, or pipeline stage, that one worker of a {@link TrainingRun} trains, in any framework.
 */
public interface TrainableModel extends AutoCloseable {
  /** The correct predictions and the loss, each summed over the examples. */
  record Score(double correct, double loss) {}

  /** Attaches the model to the group. It may be attached again once the replica is closed. */
  Replica attach(Communicator world, ReplicaOptions replica, @Nullable PipelineOptions stages);

  /** Takes one training step. Returns the batch's loss, or NaN on a stage other than the last. */
  double fit(ExampleSet examples);

  /**
   * Evaluates the examples. In a pipeline, all stages of a replica must call it together while
   * attached, and all but the last return zeros.
   */
  Score score(ExampleSet examples);

  /** False while this stage's replica of an elastic pipeline is stopped. */
  default boolean canScore() {
    return true;
  }

  Tensor weights();

  /** Replaces the weights, in the order of {@link #weights}. No replica may be open. */
  void setWeights(float[] weights);

  @Override
  void close();
}
