package io.gradwire.training.internal.pipeline;

import io.gradwire.MismatchException;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.training.adapter.StageCoordinates;
import io.gradwire.training.internal.pipeline.PipelineWorkerStatus.Call;
import io.gradwire.training.internal.pipeline.StageCallChecker.Operation;
import io.gradwire.transport.internal.UnitParser;
import java.util.Locale;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * Brings a new worker's program to the call that its replica is making. The program starts the
 * epoch from its first batch, so its calls return at once until one has the replica's samples. The
 * other workers wait meanwhile, so the skipping is spread over steps if it takes long.
 */
final class PipelineCallSkipper {
  /** How long one step of the other replicas may be held up. */
  private static final long MAX_PAUSE_NS = 100_000_000;

  private static final long UNKNOWN = Long.MAX_VALUE;

  private final StageCoordinates coordinates;
  private final WorkerSettings settings;

  /** The epoch that the program last read. */
  private long programEpoch = UNKNOWN;

  private boolean skipping;

  /** The call to reach, or null for any batch. */
  private @Nullable Call target;

  private long pauseStartNs;
  private long maxPauseNs;
  private boolean searching;
  private long searchStartNs;

  /** Whether the program has once reached an epoch's end without meeting its replica's batch. */
  private boolean hasMissedEpoch;

  /** The batches that this epoch of the program has left out in search of another kind of call. */
  private int batchesPassed;

  PipelineCallSkipper(StageCoordinates coordinates, WorkerSettings settings) {
    this.coordinates = coordinates;
    this.settings = settings;
  }

  void onEpochRead(long epoch) {
    programEpoch = epoch;
  }

  boolean isInOldEpoch(long groupEpoch) {
    return programEpoch < groupEpoch;
  }

  /**
   * Starts skipping.
   *
   * @param othersTrain whether other replicas could make a step without this one
   */
  void begin(Optional<Call> wanted, boolean othersTrain) {
    skipping = true;
    target = wanted.orElse(null);
    pauseStartNs = System.nanoTime();
    maxPauseNs = othersTrain ? MAX_PAUSE_NS : settings.transport().peerTimeout().toNanos();
    searchStartNs = searching ? searchStartNs : pauseStartNs;
    searching = true;
  }

  /** Stops skipping, and returns whether this worker was doing so. */
  boolean end() {
    boolean was = skipping;
    skipping = false;
    return was;
  }

  /** The program has reached a call of the other workers, or waits for them in one. */
  void onReached() {
    searching = false;
    batchesPassed = 0;
  }

  /**
   * Whether the call to reach must come after the program's loop over the batches, since a whole
   * turn of that loop has not made it. Assigned batches follow the step, which stands still until
   * then, so they would never run out.
   */
  boolean seeksCallAfterEpoch() {
    return batchesPassed >= 2;
  }

  /** Whether a call should return at once. */
  boolean skips(Call call, long groupEpoch) {
    if (!skipping) {
      return false;
    }
    boolean reached =
        call.is(Operation.TRAIN)
            ? !isInOldEpoch(groupEpoch) && (target == null || call.equals(target))
            : call.equals(target);
    long nowNs = System.nanoTime();
    if (!reached && nowNs - searchStartNs > settings.joinTimeout().toNanos()) {
      throw notReachedIn(UnitParser.format(settings.joinTimeout()));
    }
    return !reached && nowNs - pauseStartNs < maxPauseNs && leavesOut(call, groupEpoch);
  }

  private MismatchException notReachedIn(String span) {
    return new MismatchException(
        String.format(
            Locale.ROOT,
            "%s has joined the running pipeline, but in %s its program has not come to the call"
                + " and samples of the other workers; choose each batch by step() or epoch(), as"
                + " by shuffling with the epoch as the seed",
            coordinates,
            span));
  }

  /** The first epoch may have been an old one, but the program began the second with the others. */
  private void onEpochSearched() {
    if (target != null && target.is(Operation.TRAIN)) {
      if (hasMissedEpoch) {
        throw notReachedIn("two epochs");
      }
      hasMissedEpoch = true;
      target = null;
    }
  }

  /**
   * Whether a call that the others are not making may be left out. A program that has come to the
   * end of the running epoch waits there for those that still have batches.
   */
  boolean leavesOut(Call call, long groupEpoch) {
    if (call.is(Operation.END_EPOCH)) {
      boolean othersTrain = !skipping || target == null || target.is(Operation.TRAIN);
      if (othersTrain && !isInOldEpoch(groupEpoch)) {
        onEpochSearched();
        onReached();
        return false;
      }
      programEpoch = UNKNOWN;
      batchesPassed = 0;
    } else if (call.is(Operation.TRAIN)) {
      boolean seeksOtherCall = skipping && target != null && !target.is(Operation.TRAIN);
      batchesPassed = seeksOtherCall ? batchesPassed + 1 : 0;
    }
    return !call.is(Operation.CLOSE);
  }
}
