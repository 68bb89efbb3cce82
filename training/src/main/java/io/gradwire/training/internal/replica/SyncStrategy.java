package io.gradwire.training.internal.replica;

import io.gradwire.Round;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.training.Replica;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.internal.checkpoint.GroupCheckpointer;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Optional;

/**
 * How a {@link DefaultReplica} keeps its model together with the other workers': by a shared
 * gradient in every step, by local updates, or through asynchronous parameter servers. Only the
 * training thread calls it.
 */
public interface SyncStrategy extends AutoCloseable {
  /** What has happened while a worker had no batch. */
  enum IdleOutcome {
    /** Others have trained, or this worker's own steps have been exchanged. */
    ROUND,
    /** All workers have synced, because one of them asked for it. */
    SYNC,
    /** All workers have synced, because some are saving. Those go on as if they had not. */
    SAVE,
    /** All workers have synced at the end of the epoch, which the caller must count. */
    EPOCH_END
  }

  /** The call at which replicas that close with unsynchronized weights meet. */
  static CallSignature closingCall(WorkerSettings settings) {
    String title = "Replica.close (after an error there, or out of batches without a sync)";
    return settings.isElastic() ? CallSignature.leavingOnMismatch(title) : CallSignature.of(title);
  }

  /**
   * Makes the ranks' models equal, or fetches the state of a running group if this worker is
   * joining, unless the constructor has. The replica closes the strategy if this throws.
   */
  default void start() {}

  /** Called after {@link #start} and after a checkpoint has been loaded. */
  default void onModelLoaded() {}

  /** Called first for each of this worker's batches. */
  void beginBatch();

  /** Whether the current batch may wait for later ones, and so reach the group only with those. */
  default boolean mayAccumulate() {
    return true;
  }

  /** Makes a step from the model's gradient, which is a mean over {@code examples}. */
  void step(double examples);

  /** See {@link Replica#sync} and {@link ReplicaDriver#endEpoch}. */
  void sync(boolean endsEpoch);

  /** Whether every step is a round of the whole group, or is followed by one. */
  default boolean hasGroupRounds() {
    return true;
  }

  /** The steps that a worker makes between two rounds. */
  default int stepsPerRound() {
    return 1;
  }

  /**
   * Takes part in at most one step of the group without a batch. If no worker has one, it makes the
   * barrier of a {@link #sync}, at which this worker follows the others' wishes. It is called only
   * if the members share a data set.
   */
  default IdleOutcome idle() {
    throw new IllegalStateException("this replica's workers keep their own shards");
  }

  /**
   * Returns once whether the model went back to a checkpoint during the epoch that has just ended,
   * and so lacks some of its batches. Such an epoch does not count.
   */
  default boolean takeUndoneEpoch() {
    return false;
  }

  /** Adopts the group's model, if this worker has caught up with the group in the background. */
  default void adoptGroupState() {}

  Optional<Round> lastRound();

  /**
   * How long the steps have waited for background exchanges. Empty if exchanges do not overlap
   * steps.
   */
  default Optional<Duration> timeWaited() {
    return Optional.empty();
  }

  void save(Path folder);

  /** See {@link GroupCheckpointer#load}. */
  boolean load(Path folder, boolean resumes);

  /** Makes the group calls that {@link Replica#close} describes. */
  default void syncOnClose() {}

  /** Releases the strategy's resources. It makes no group call. */
  @Override
  void close();
}
