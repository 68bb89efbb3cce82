package io.gradwire.experiments.simulation.collectives;

import io.gradwire.experiments.simulation.world.InvariantViolation;
import io.gradwire.internal.call.ReplicatedState;

/**
 * Checks that a simulated worker contributes only gradients that it computed on the group's current
 * weights.
 */
final class FreshGradientInvariant {
  private final ReplicatedState model;
  private final boolean plainReducer;
  private long checksumAtGradient;
  private boolean lacksWeights;

  FreshGradientInvariant(ReplicatedState model, boolean plainReducer) {
    this.model = model;
    this.plainReducer = plainReducer;
  }

  void onGradientComputed() {
    checksumAtGradient = model.checksum();
  }

  /**
   * Records that the worker has joined with a plain reducer, and continues with its old weights.
   */
  void onWeightsSkipped() {
    lacksWeights = true;
  }

  void onWeightsFetched() {
    lacksWeights = false;
  }

  boolean lacksWeights() {
    return lacksWeights;
  }

  /**
   * Checks a contribution. A worker that catches up may have had its model replaced since it
   * computed the gradient.
   */
  void checkContribution() {
    InvariantViolation.check(
        !lacksWeights && model.checksum() == checksumAtGradient,
        () -> "a worker contributed a gradient of stale weights");
  }

  /**
   * The checksum that all members must agree on. It is 0 with a plain reducer, whose weights the
   * library does not keep equal.
   */
  long commonChecksum() {
    return plainReducer ? 0 : model.checksum();
  }
}
