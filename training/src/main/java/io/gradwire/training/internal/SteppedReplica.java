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

/** A replica as its adapter drives it. */
public interface SteppedReplica extends Replica {

  /**
   * Takes a batch whose mean gradient is in the learner's tensor, and leaves there the update for
   * the framework to apply. That is zero while batches accumulate, and where the replica has moved
   * the weights itself.
   */
  void batch(double examples);

  void endEpoch();

  /** How long its steps have waited for exchanges that ran behind them. Empty if none runs so. */
  default Optional<Duration> timeWaited() {
    return Optional.empty();
  }

  /**
   * The options as they apply in a world, for the adapter to build its learner from.
   *
   * @throws IllegalArgumentException if they cannot work there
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

  /**
   * Makes the ranks' models equal, or gives this one the state of a group that is running. The
   * weights are not sharded.
   */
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
