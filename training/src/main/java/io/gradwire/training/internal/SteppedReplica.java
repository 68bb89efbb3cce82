package io.gradwire.training.internal;

import io.gradwire.Communicator;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.settings.Servers;
import io.gradwire.server.internal.terms.Codecs;
import io.gradwire.server.internal.terms.Consistency;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Optional;

/** The replica interface for framework adapters, which report each batch and the end of each epoch. */
public interface SteppedReplica extends Replica {

  /** Processes a batch whose mean gradient is in the adapter's gradient tensor, and leaves there the update for the framework to apply. The update is zero while batches accumulate, and when the replica has changed the weights itself. */
  void batch(double examples);

  void endEpoch();

  /** How long the steps have waited for background exchanges. Empty if exchanges do not overlap steps. */
  default Optional<Duration> timeWaited() {
    return Optional.empty();
  }

  /**
   * Adjusts the options to the world's parameter-server settings. Build the model adapter from the result.
   * @throws IllegalArgumentException if the options cannot work in this world
   */
  static ReplicaOptions suit(Communicator world, ReplicaOptions options) {
    Servers servers = Gateway.of(world).settings().servers();
    if (!servers.areSet()) {
      return options;
    } else if (options.shardedWeights().isPresent()) {
      throw new IllegalArgumentException(
          "a sharded replica keeps its weights on the workers, so it cannot train through parameter"
              + " servers; unset GRADWIRE_SERVERS, or do not shard");
    }
    Compression pushes = Codecs.requireFrames(options.compression());
    return Consistency.parse(servers.consistency()).isSync()
        ? options
        : ReplicaOptions.of(FreeReplica.forChanges(pushes))
            .batchesPerRound(options.batchesPerRound());
  }

  /** Opens the replica, with unsharded weights, that the options and settings call for. It makes the ranks' models equal, or fetches the state of a running group if this worker is joining. */
  static SteppedReplica open(Communicator world, Learner learner, ReplicaOptions options) {
    Optional<LocalSpec> local = LocalSpec.of(options.compression());
    if (local.isPresent()) {
      return new LocalReplica(Member.of(world), local.get(), learner, options);
    }
    Gateway gateway = Gateway.of(world);
    return Consistency.parse(gateway.settings().servers().consistency()).isSync()
        ? new SynchronousReplica(world, learner, options, null)
        : new FreeReplica(gateway, learner, options);
  }

  /** See {@link Checkpoints#load}. */
  boolean load(Path folder, boolean resumes);

  @Override
  default boolean resume(Path folder) {
    return load(folder, true);
  }

  @Override
  default void restore(Path folder) {
    if (!load(folder, false)) {
      throw noCheckpoint(folder);
    }
  }

  static CheckpointException noCheckpoint(Path folder) {
    return new CheckpointException(
        folder
            + " holds no checkpoint on any rank; give the folder that save() wrote to, or call"
            + " resume() to start afresh without one");
  }
}
