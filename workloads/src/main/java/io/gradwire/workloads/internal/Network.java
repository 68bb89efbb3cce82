package io.gradwire.workloads.internal;

import io.gradwire.Communicator;
import io.gradwire.compress.Tensor;
import io.gradwire.training.Replica;
import io.gradwire.workloads.internal.data.Examples;

/** What one worker holds of a model, whichever framework computes it. */
public interface Network extends AutoCloseable {
  /** Sums over examples. */
  record Score(double correct, double loss) {}

  /** Makes it train with the group. It may be attached again once the replica is closed. */
  Replica attach(Communicator world, TrainingPlan plan);

  /** Takes one step, and returns the batch's loss, or NaN on a stage that does not see it. */
  double fit(Examples examples);

  /**
   * The stages of a replica call it together, while attached, and all but the last return zeros.
   */
  Score score(Examples examples);

  Tensor weights();

  /** Takes values in the order of {@link #weights}, while no replica is open. */
  void overwrite(float[] weights);

  @Override
  void close();
}
