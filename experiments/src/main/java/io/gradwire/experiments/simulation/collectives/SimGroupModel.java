package io.gradwire.experiments.simulation.collectives;

import io.gradwire.Round;
import io.gradwire.internal.call.ReplicatedState;

/** The model that a simulated worker trains. */
interface SimGroupModel {

  ReplicatedState sharedState();

  /**
   * Takes a step whose gradient is {@code values} in the given block, and prepares the next round's
   * input. Returns the sum of the gradients that this input contributes.
   */
  int prepare(int block, float[] values);

  /** Applies a round's result. */
  void applyResult(Round round);

  /** The mean that the last round has delivered. */
  default float[] lastResult() {
    return LostGradientChecker.values(sharedState().gradient());
  }
}
