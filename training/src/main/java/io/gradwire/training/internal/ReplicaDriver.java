package io.gradwire.training.internal;

import io.gradwire.Communicator;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.ServerSettings;
import io.gradwire.server.internal.terms.ConsistencyMode;
import io.gradwire.server.internal.terms.ServerCodecs;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Optional;

/**
 * The replica interface for framework adapters, which report each batch and the end of each epoch.
 */
public interface ReplicaDriver extends Replica {

  /**
   * Processes a batch whose mean gradient is in the adapter's gradient tensor, and leaves there the
   * update for the framework to apply. The update is zero while batches accumulate, and when the
   * replica has changed the weights itself.
   */
  void onBatch(double examples);

  void endEpoch();

  /**
   * How long the steps have waited for background exchanges. Empty if exchanges do not overlap
   * steps.
   */
  default Optional<Duration> timeWaited() {
    return Optional.empty();
  }

  /**
   * Adjusts the options to the world's parameter-server settings. Build the model adapter from the
   * result.
   *
   * @throws IllegalArgumentException if the options cannot work in this world
   */
  static ReplicaOptions effectiveOptions(Communicator world, ReplicaOptions options) {
    ServerSettings serverSettings = WorkerContext.of(world).settings().serverSettings();
    if (!serverSettings.hasServers()) {
      return options;
    } else if (options.shardedWeights().isPresent()) {
      throw new IllegalArgumentException(
          "a sharded replica keeps its weights on the workers, so it cannot train through parameter"
              + " servers; unset GRADWIRE_SERVERS, or do not shard");
    }
    Compression pushCompression = ServerCodecs.requireSupported(options.compression());
    return ConsistencyMode.parse(serverSettings.consistency()).isSync()
        ? options
        : ReplicaOptions.of(AsyncReplica.compressionForDeltas(pushCompression))
            .batchesPerRound(options.batchesPerRound());
  }

  /**
   * Opens the replica, with unsharded weights, that the options and settings call for. It makes the
   * ranks' models equal, or fetches the state of a running group if this worker is joining.
   */
  static ReplicaDriver open(Communicator world, ModelAdapter adapter, ReplicaOptions options) {
    Optional<LocalSpec> local = LocalSpec.of(options.compression());
    if (local.isPresent()) {
      return new LocalSgdReplica(GroupCommunicator.of(world), local.get(), adapter, options);
    }
    WorkerContext workerContext = WorkerContext.of(world);
    return ConsistencyMode.parse(workerContext.settings().serverSettings().consistency()).isSync()
        ? new SynchronousReplica(world, adapter, options, null)
        : new AsyncReplica(workerContext, adapter, options);
  }

  /** See {@link GroupCheckpointer#load}. */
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
