package io.gradwire.training.internal;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.training.internal.local.SharedWeights;
import java.util.Locale;
import java.util.OptionalLong;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A worker's own weights under local updates, which live in its framework. Only the training thread
 * may call.
 */
final class WorkerWeights {

  private static final Logger LOG = LoggerFactory.getLogger(WorkerWeights.class);

  private final int rank;
  private final Learner learner;
  private final Kernels kernels;
  private final SharedWeights shared;
  private final PartView trained;
  private final PartView moving;

  /** The trained parts' checksum at the last sync. It is cleared when a step begins. */
  private OptionalLong untouched = OptionalLong.empty();

  /** The frozen parts' checksum when they last matched the group's. */
  private long frozenChecksum;

  WorkerWeights(int rank, Learner learner, Kernels kernels, SharedWeights shared) {
    this.rank = rank;
    this.learner = learner;
    this.kernels = kernels;
    this.shared = shared;
    trained = PartView.of(learner.layout(), Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    moving =
        PartView.of(
            learner.layout(), Layout.Kind.COMPRESSED, Layout.Kind.DENSE, Layout.Kind.STATISTIC);
  }

  /** The model's current weights. */
  Tensor read() {
    learner.refresh();
    return learner.weights();
  }

  /** Initializes the shared weights from this worker's. All workers must have the same weights. */
  void share() {
    shared.startFrom(read());
    frozenChecksum = kernels.crc32c(shared.frozen());
  }

  /** Overwrites the worker's weights with the shared ones. A mean of weights that obey the model's constraints need not obey them, so the constraints are applied once more, identically on every worker. */
  void takeShared() {
    shared.settle(read());
    learner.overwritten();
    learner.skipBatches(1);
    shared.measureFrom(learner.weights());
    frozenChecksum = kernels.crc32c(shared.frozen());
    untouched = OptionalLong.empty();
  }

  /** See {@link SharedWeights#rebase}. Call {@link #recover} or {@link #read} first. */
  void rebase(@Nullable Tensor unsent, float decay) {
    shared.rebase(learner.weights(), unsent, decay);
    learner.overwritten();
  }

  /** Reverts to the weights of the last exchange if the current ones hold NaN or infinity, and returns whether it did. It may be called during a background round. */
  boolean recover() {
    Tensor own = read();
    if (Float.isFinite(kernels.maxMagnitude(moving.in(own)))) {
      return false;
    }
    LOG.warn(
        "The weights of rank {} hold NaN or infinity, so it goes on from those of its last"
            + " exchange",
        rank);
    shared.revert(own);
    Tensor state = learner.optimizerState();
    if (state.length() > 0 && !Float.isFinite(kernels.maxMagnitude(state))) {
      kernels.clear(state);
    }
    learner.overwritten();
    return true;
  }

  /** Copies the frozen parts into the shared weights, and returns their checksum. */
  long shareFrozen() {
    shared.takeFrozen(read());
    return kernels.crc32c(shared.frozen());
  }

  /** The frozen parts of the shared weights, which {@link #takeShared} copies to the model. */
  Tensor sharedFrozen() {
    return shared.frozen();
  }

  /** Whether frozen parts with this checksum differ from those that the group last had. */
  boolean isFrozenChanged(long checksum) {
    return checksum != frozenChecksum;
  }

  /** Makes {@link #requireUntouched} detect any change of the weights before the next step. */
  void watchForChanges() {
    untouched = OptionalLong.of(checksum());
  }

  void stopWatching() {
    untouched = OptionalLong.empty();
  }

  /** The checksum of the trained parts. It leaves out frozen parts, and statistics, which a forward pass may change. */
  long checksum() {
    return kernels.crc32c(trained.in(read()));
  }

  /** Whether the weights have changed since {@link #watchForChanges}, with no step. */
  boolean isTouched() {
    return untouched.isPresent() && untouched.getAsLong() != checksum();
  }

  /** Rejects a change made outside a step, which would count as progress and be scaled by the outer step. */
  void requireUntouched() {
    if (isTouched()) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "the weights of rank %d have changed outside a step, and local updates would take"
                  + " that for training; close, change them on every rank, and start again",
              rank));
    }
    stopWatching();
  }
}
