package io.gradwire.training.internal.server;

import io.gradwire.compress.Compression;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.server.internal.terms.ConsistencyMode;
import io.gradwire.server.internal.terms.ServerCodecs;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.internal.model.ModelState;
import io.gradwire.training.internal.replica.SyncStrategy;
import io.gradwire.training.internal.synchronous.SynchronousStrategy;

/**
 * The only way into training through parameter servers. No other class of this package is public,
 * and no other package of this module uses the servers' client.
 */
public final class ServerTraining {
  private ServerTraining() {}

  private static boolean isSynchronous(WorkerContext worker) {
    return ConsistencyMode.parse(worker.settings().serverSettings().consistency()).isSync();
  }

  /** See {@link ReplicaDriver#effectiveOptions}. */
  public static ReplicaOptions effectiveOptions(WorkerContext worker, ReplicaOptions options) {
    if (options.shardedWeights().isPresent()) {
      throw new IllegalArgumentException(
          "a sharded replica keeps its weights on the workers, so it cannot train through parameter"
              + " servers; unset GRADWIRE_SERVERS, or do not shard");
    }
    Compression pushCompression = ServerCodecs.requireSupported(options.compression());
    return isSynchronous(worker)
        ? options
        : ReplicaOptions.of(AsyncStrategy.compressionForDeltas(pushCompression))
            .batchesPerRound(options.batchesPerRound());
  }

  /** Opens the strategy that {@code GRADWIRE_CONSISTENCY} names. */
  public static SyncStrategy open(WorkerContext worker, ModelState model) {
    return isSynchronous(worker)
        ? new SynchronousStrategy(worker, model, new ServerGradientSync(worker, model))
        : new AsyncStrategy(worker, model);
  }
}
