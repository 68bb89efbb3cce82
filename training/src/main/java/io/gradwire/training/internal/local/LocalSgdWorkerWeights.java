package io.gradwire.training.internal.local;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.group.GroupGradientReducer;
import io.gradwire.training.adapter.ModelAdapter;
import java.util.Locale;
import java.util.Optional;
import java.util.OptionalLong;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A worker's own weights under local updates, which live in its framework. Only the training thread
 * may call.
 */
final class LocalSgdWorkerWeights {

  private static final Logger LOG = LoggerFactory.getLogger(LocalSgdWorkerWeights.class);

  private final int rank;
  private final ModelAdapter adapter;
  private final Kernels kernels;
  private final OuterOptimizer outerOptimizer;
  private final GroupGradientReducer reducer;

  /**
   * The examples since the worker last adopted the shared weights. They are its weight in a flush.
   */
  private double unflushedExamples;

  /** Whether an exchange has put the residual into these weights since then. */
  private boolean includeResidual;

  /** The trained parts' checksum at the last sync. It is cleared when a step begins. */
  private OptionalLong watchedChecksum = OptionalLong.empty();

  /** The frozen parts' checksum when they last matched the group's. */
  private long frozenChecksum;

  LocalSgdWorkerWeights(
      int rank,
      ModelAdapter adapter,
      Kernels kernels,
      OuterOptimizer outerOptimizer,
      GroupGradientReducer reducer) {
    this.rank = rank;
    this.adapter = adapter;
    this.kernels = kernels;
    this.outerOptimizer = outerOptimizer;
    this.reducer = reducer;
  }

  /** The model's current weights. */
  Tensor read() {
    adapter.refresh();
    return adapter.weights();
  }

  /** Initializes the shared weights from this worker's. All workers must have the same weights. */
  void initializeShared() {
    outerOptimizer.startFrom(read());
    frozenChecksum = kernels.crc32c(outerOptimizer.frozen());
  }

  /**
   * Overwrites the worker's weights with the shared ones. A mean of weights that obey the model's
   * constraints need not obey them, so the constraints are applied once more, identically on every
   * worker.
   */
  void adoptShared() {
    outerOptimizer.copySharedTo(read());
    adapter.onOverwritten();
    adapter.applyConstraints();
    outerOptimizer.setBaseline(adapter.weights());
    frozenChecksum = kernels.crc32c(outerOptimizer.frozen());
    watchedChecksum = OptionalLong.empty();
    unflushedExamples = 0;
    includeResidual = false;
  }

  void onStep(double examples) {
    unflushedExamples += examples;
    watchedChecksum = OptionalLong.empty();
  }

  double unflushedExamples() {
    return unflushedExamples;
  }

  /**
   * Puts the progress since the last exchange in {@link OuterOptimizer#change}, if it is finite.
   */
  void prepareExchange(float decay) {
    boolean reverted = revertIfNonFinite();
    rebase(decay);
    if (reverted) {
      outerOptimizer.markNotFinite();
    }
  }

  /** See {@link OuterOptimizer#rebase}. Call {@link #revertIfNonFinite} or {@link #read} first. */
  void rebase(float decay) {
    outerOptimizer.rebase(adapter.weights(), residual().orElse(null), decay);
    adapter.onOverwritten();
    includeResidual = true;
  }

  /** Called when a flush has sent these weights. */
  void onFlushed() {
    if (includeResidual) {
      residual().ifPresent(outerOptimizer::subtractFlushed);
    }
  }

  private Optional<Tensor> residual() {
    return reducer.withState(state -> Optional.ofNullable(state.unsent()));
  }

  /**
   * Reverts to the weights of the last exchange if the current ones hold NaN or infinity, and
   * returns whether it did. It may be called during a background round.
   */
  boolean revertIfNonFinite() {
    Tensor weights = read();
    if (Float.isFinite(kernels.maxMagnitude(outerOptimizer.unfrozen.view(weights)))) {
      return false;
    }
    LOG.warn(
        "The weights of rank {} hold NaN or infinity, so it goes on from those of its last"
            + " exchange",
        rank);
    outerOptimizer.revert(weights, kernels);
    Tensor state = adapter.optimizerState();
    if (state.length() > 0 && !Float.isFinite(kernels.maxMagnitude(state))) {
      kernels.clear(state);
    }
    adapter.onOverwritten();
    return true;
  }

  /** Copies the frozen parts into the shared weights, and returns their checksum. */
  long copyFrozenToShared() {
    outerOptimizer.copyFrozenFrom(read());
    return kernels.crc32c(outerOptimizer.frozen());
  }

  /** The frozen parts of the shared weights, which {@link #adoptShared} copies to the model. */
  Tensor sharedFrozen() {
    return outerOptimizer.frozen();
  }

  /** Whether frozen parts with this checksum differ from those that the group last had. */
  boolean isFrozenChanged(long checksum) {
    return checksum != frozenChecksum;
  }

  /** Makes {@link #requireUnmodified} detect any change of the weights before the next step. */
  void watchForChanges() {
    watchedChecksum = OptionalLong.of(checksum());
  }

  /**
   * The checksum of the trained parts. It leaves out frozen parts, and statistics, which a forward
   * pass may change.
   */
  long checksum() {
    return kernels.crc32c(outerOptimizer.trained.view(read()));
  }

  /** Whether the weights have changed since {@link #watchForChanges}, with no step. */
  boolean isModified() {
    return watchedChecksum.isPresent() && watchedChecksum.getAsLong() != checksum();
  }

  /**
   * Rejects a change made outside a step, which would count as progress and be scaled by the outer
   * step.
   */
  void requireUnmodified() {
    if (isModified()) {
      throw new IllegalStateException(
          String.format(
              Locale.ROOT,
              "the weights of rank %d have changed outside a step, and local updates would take"
                  + " that for training; close, change them on every rank, and start again",
              rank));
    }
    watchedChecksum = OptionalLong.empty();
  }
}
