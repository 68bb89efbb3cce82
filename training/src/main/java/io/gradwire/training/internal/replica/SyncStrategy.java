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
