package io.gradwire.testkit.internal;

import io.gradwire.internal.call.SharedModel;
import io.gradwire.testkit.internal.world.Violation;

/** Checks that one worker contributes only gradients of the weights that the group holds. */
final class FreshnessCheck {
  private final SharedModel model;
  private final boolean plainReducer;
  private long checksumAtGradient;
  private boolean lacksWeights;

  FreshnessCheck(SharedModel model, boolean plainReducer) {
    this.model = model;
    this.plainReducer = plainReducer;
  }

  void computedGradient() {
    checksumAtGradient = model.checksum();
  }

  /** The worker has joined with a plain reducer, and goes on with the weights that it had. */
  void skippedWeights() {
    lacksWeights = true;
  }

  void fetchedWeights() {
    lacksWeights = false;
  }

  boolean lacksWeights() {
    return lacksWeights;
  }

  /** Catching up replaces a shared model between a gradient and its round. */
  void contributed() {
    Violation.unless(
        !lacksWeights && model.checksum() == checksumAtGradient,
        () -> "a worker contributed a gradient of stale weights");
  }

  /** What all members must have in common. The library keeps no plain reducer's weights equal. */
  long commonChecksum() {
    return plainReducer ? 0 : model.checksum();
  }
}
