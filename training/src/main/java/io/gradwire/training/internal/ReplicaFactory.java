package io.gradwire.training.internal;

import io.gradwire.Communicator;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.ServerSettings;
import io.gradwire.server.internal.terms.ConsistencyMode;
import io.gradwire.server.internal.terms.ServerCodecs;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.adapter.SgdMomentum;
import io.gradwire.training.adapter.ShardedOptimizer;
import java.util.Locale;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Opens a replica that synchronizes in the way that its options and its world call for. */
public final class ReplicaFactory {
  private ReplicaFactory() {}

  /** See {@link ReplicaDriver#effectiveOptions}. */
  public static ReplicaOptions effectiveOptions(Communicator world, ReplicaOptions options) {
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

  /** See {@link ReplicaDriver#open} and {@link ReplicaDriver#openSharded}. */
  public static ReplicaDriver open(
      Communicator world,
      ModelAdapter adapter,
      ReplicaOptions requested,
      @Nullable ShardedOptimizer optimizer) {
    requireFits("weights", adapter.weights(), adapter.layout());
    requireFits("gradient", adapter.gradient(), adapter.layout());
    if (requested.shardedWeights().isPresent() != (optimizer != null)) {
      throw new IllegalArgumentException(
          optimizer == null
              ? "the options shard the weights, but this model's adapter has no ShardedOptimizer;"
                  + " use ReplicaOptions.of, or ReplicaDriver.openSharded"
              : "openSharded needs ReplicaOptions.ofSharded; call open for other options");
    }
    ReplicaOptions options = takeOverMomentum(adapter, effectiveOptions(world, requested));
    Optional<LocalSpec> local = LocalSpec.of(options.compression());
    if (optimizer == null && local.isPresent()) {
      return new LocalSgdReplica(GroupCommunicator.of(world), local.get(), adapter, options);
    }
    WorkerContext workerContext = WorkerContext.of(world);
    return ConsistencyMode.parse(workerContext.settings().serverSettings().consistency()).isSync()
        ? new SynchronousReplica(world, adapter, options, optimizer)
        : new AsyncReplica(workerContext, adapter, options);
  }

  private static void requireFits(String method, Tensor tensor, Layout layout) {
    SegmentedTensor.requireWritable(tensor);
    if (tensor.length() != layout.length()) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the adapter's %s() has %d elements, but its layout has %d; include every part, even"
                  + " a frozen one",
              method,
              tensor.length(),
              layout.length()));
    }
  }

  /** Sharding refuses a compression with momentum later, with an error of its own. */
  private static ReplicaOptions takeOverMomentum(ModelAdapter adapter, ReplicaOptions options) {
    Compression compression = options.compression();
    if (options.shardedWeights().isPresent() || !SgdMomentum.isAppliedBy(compression)) {
      return options;
    }
    return ReplicaOptions.of(adapter.handOverMomentum(compression).fillIn(compression))
        .batchesPerRound(options.batchesPerRound());
  }
}
