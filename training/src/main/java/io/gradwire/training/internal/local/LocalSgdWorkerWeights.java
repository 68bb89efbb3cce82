package io.gradwire.training.internal.local;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.training.adapter.ModelAdapter;
import java.util.Locale;
import java.util.OptionalLong;
import java.util.function.Predicate;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A worker's own weights under local updates, which live in its framework. Only the training thread
 * may call.
 */
final class LocalSgdWorkerWeights {

  private static final Logger LOG = LoggerFactory.getLogger(LocalSgdWorkerWeights.class);

  /** Larger weights count as infinite, since their changes could overflow the residual. */
  private static final float MAX_WEIGHT = 1e30f;

  private final int rank;
  private final ModelAdapter adapter;
  private final Kernels kernels;
  private final LocalSgdParts parts;
  private final LocalProgress progress;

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
      LocalSgdParts parts,
      LocalProgress progress) {
    this.rank = rank;
    this.adapter = adapter;
    this.kernels = kernels;
    this.parts = parts;
    this.progress = progress;
  }

  /** The model's current weights. */
  Tensor read() {
    adapter.refresh();
    return adapter.weights();
  }

  /** Starts from the model's current weights, which must be the shared ones. */
  void start() {
    progress.setBaseline(read());
    frozenChecksum = frozenChecksum();
  }

  /**
   * Overwrites the worker's weights with the shared ones. A mean of weights that obey the model's
   * constraints need not obey them, so the constraints are applied once more, identically on every
   * worker.
   */
  void adoptShared() {
    progress.copySharedTo(read());
    adapter.onOverwritten();
    adapter.applyConstraints();
    progress.setBaseline(adapter.weights());
    frozenChecksum = frozenChecksum();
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

  /** See {@link LocalProgress#prepareExchange}. Returns false if the steps had to be undone. */
  boolean prepareExchange(long step) {
    boolean reverted = revertIfNonFinite();
    progress.prepareExchange(adapter.weights(), step);
    onRebased();
    return !reverted;
  }

  /**
   * See {@link LocalProgress#followShared}. Call {@link #revertIfNonFinite} or {@link #read} first.
   */
  void followShared() {
    progress.followShared(adapter.weights());
    onRebased();
  }

  /**
   * Brings the rounds since this worker's last exchange into its weights, since a flush would
   * otherwise undo them.
   */
  void followSharedForFlush(boolean othersStepped) {
    revertIfNonFinite();
    if (includeResidual || othersStepped) {
      progress.followSharedForFlush(adapter.weights());
      onRebased();
    }
  }

  private void onRebased() {
    adapter.onOverwritten();
    includeResidual = true;
  }

  /** See {@link LocalProgress#prepareFlush}. */
  LocalSgdProgressSketch prepareFlush() {
    return unflushedExamples > 0
        ? progress.prepareFlush(read(), unflushedExamples)
        : LocalSgdProgressSketch.NONE;
  }

  /** Called when a flush has sent these weights. */
  void onFlushed() {
    if (includeResidual) {
      progress.subtractFlushed();
    }
  }

  /**
   * Reverts to the weights of the last exchange if the current ones hold NaN or infinity, and
   * returns whether it did. It may be called during a background round.
   */
  boolean revertIfNonFinite() {
    Tensor weights = read();
    if (kernels.maxMagnitude(parts.unfrozen.view(weights)) <= MAX_WEIGHT) {
      return false;
    }
    LOG.warn(
        "The weights of rank {} hold NaN or infinity, so it goes on from those of its last"
            + " exchange",
        rank);
    progress.revert(weights, kernels);
    Tensor state = adapter.optimizerState();
    if (state.length() > 0 && !Float.isFinite(kernels.maxMagnitude(state))) {
      kernels.clear(state);
    }
    adapter.onOverwritten();
    return true;
  }

  /** A view of the model's frozen parts. */
  Tensor frozen() {
    return parts.frozen.view(read());
  }

  long frozenChecksum() {
    return kernels.crc32c(frozen());
  }

  /**
   * Passes a copy of the frozen parts to {@code transfer}, and adopts it if that returns true. A
   * transfer that fails halfway so leaves the model alone.
   */
  boolean replaceFrozen(Predicate<Tensor> transfer) {
    Tensor copy = SegmentedTensor.zeros(parts.frozen.length());
    kernels.copy(frozen(), copy);
    if (!transfer.test(copy)) {
      return false;
    }
    kernels.copy(copy, frozen());
    adapter.onOverwritten();
    return true;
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
    return kernels.crc32c(parts.trained.view(read()));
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
