package io.gradwire.training.internal;

import static java.util.Objects.requireNonNull;

import io.gradwire.Communicator;
import io.gradwire.compress.Compression;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.ReplicaDriver;
import io.gradwire.training.adapter.SgdMomentum;
import io.gradwire.training.adapter.ShardedOptimizer;
import io.gradwire.training.internal.local.LocalSgdSettings;
import io.gradwire.training.internal.local.LocalSgdStrategy;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.replica.DefaultReplica;
import io.gradwire.training.internal.replica.ServerStrategyProvider;
import io.gradwire.training.internal.replica.SyncStrategy;
import io.gradwire.training.internal.shard.ShardedStrategy;
import io.gradwire.training.internal.synchronous.AllReduceStrategy;
import java.util.Locale;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/** Opens a replica with the strategy that its options and its world call for. */
public final class ReplicaFactory {
  private ReplicaFactory() {}

  /** See {@link ReplicaDriver#effectiveOptions}. */
  public static ReplicaOptions effectiveOptions(Communicator world, ReplicaOptions options) {
    WorkerContext worker = WorkerContext.of(world);
    if (hasServers(worker)) {
      return ServerStrategyProvider.load().effectiveOptions(worker, options);
    }
    if (options.shardedWeights().isPresent()) {
      // Throws if the compression needs a reducer, which sharding does not use.
      world.compressed(options.compression());
    }
    return options;
  }

  private static boolean hasServers(WorkerContext worker) {
    return worker.settings().serverSettings().hasServers();
  }

  /** See {@link ReplicaDriver#open} and {@link ReplicaDriver#openSharded}. */
  public static ReplicaDriver open(
      Communicator world,
      ModelAdapter adapter,
      ReplicaOptions requested,
      @Nullable ShardedOptimizer optimizer) {
    requireNonNull(adapter, "adapter");
    try {
      requireFits("weights", adapter.weights(), adapter.layout());
      requireFits("gradient", adapter.gradient(), adapter.layout());
      requireOptimizerIfSharded(requested, optimizer);
      ReplicaOptions effective = effectiveOptions(world, requested);
      Optional<LocalSgdSettings> local =
          LocalSgdSpec.of(effective.compression())
              .map(
                  spec ->
                      LocalSgdSettings.derive(
                          effective.compression(),
                          adapter.layout(),
                          adapter.optimizerTraits(),
                          world.size()));
      ReplicaOptions options =
          local.isPresent()
              ? withCompression(effective, local.get().compression())
              : takeOverMomentum(adapter, effective);
      return new DefaultReplica(
          WorkerContext.of(world),
          adapter,
          options,
          model ->
              local.isPresent()
                  ? new LocalSgdStrategy(GroupCommunicator.of(world), model, local.get())
                  : openStrategy(world, model, optimizer));
    } catch (RuntimeException | Error e) {
      adapter.release();
      throw e;
    }
  }

  private static void requireOptimizerIfSharded(
      ReplicaOptions options, @Nullable ShardedOptimizer optimizer) {
    if (options.shardedWeights().isPresent() != (optimizer != null)) {
      throw new IllegalArgumentException(
          optimizer == null
              ? "the options shard the weights, but this model's adapter has no ShardedOptimizer;"
                  + " use ReplicaOptions.of, or ReplicaDriver.openSharded"
              : "openSharded needs ReplicaOptions.ofSharded; call open for other options");
    }
  }

  private static SyncStrategy openStrategy(
      Communicator world, ModelState model, @Nullable ShardedOptimizer optimizer) {
    WorkerContext worker = WorkerContext.of(world);
    if (hasServers(worker)) {
      return ServerStrategyProvider.load().open(worker, model);
    }
    GroupCommunicator group = GroupCommunicator.of(world);
    return optimizer != null
        ? new ShardedStrategy(group, model, optimizer)
        : new AllReduceStrategy(group, model);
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

  private static ReplicaOptions takeOverMomentum(ModelAdapter adapter, ReplicaOptions options) {
    Compression compression = options.compression();
    if (!SgdMomentum.isAppliedBy(compression)) {
      return options;
    }
    return withCompression(options, adapter.handOverMomentum(compression).fillIn(compression));
  }

  private static ReplicaOptions withCompression(ReplicaOptions options, Compression compression) {
    return ReplicaOptions.of(compression).batchesPerRound(options.batchesPerRound());
  }
}
