package io.gradwire.server.internal.training;

import io.gradwire.compress.Compression;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.config.ServerCodecs;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.replica.ServerStrategyProvider;
import io.gradwire.training.internal.replica.SyncStrategy;

/** Chooses how a replica trains through parameter servers, by the consistency mode. */
public final class ServerStrategyFactory implements ServerStrategyProvider {
  private static boolean isSynchronous(WorkerContext worker) {
    return ConsistencyMode.parse(worker.settings().serverSettings().consistency()).isSync();
  }

  @Override
  public ReplicaOptions effectiveOptions(WorkerContext worker, ReplicaOptions options) {
    if (options.shardedWeights().isPresent()) {
      throw new IllegalArgumentException(
          "a sharded replica keeps its weights on the workers, so it cannot train through parameter"
              + " servers; unset GRADWIRE_SERVERS, or do not shard");
    }
    Compression pushCompression = ServerCodecs.requireSupported(options.compression());
    return isSynchronous(worker)
        ? options
        : ReplicaOptions.of(ServerAsyncStrategy.compressionForDeltas(pushCompression))
            .batchesPerRound(options.batchesPerRound());
  }

  @Override
  public SyncStrategy open(WorkerContext worker, ModelState model) {
    return isSynchronous(worker)
        ? new ServerSynchronousStrategy(worker, model)
        : new ServerAsyncStrategy(worker, model);
  }
}
