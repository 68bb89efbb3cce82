package io.gradwire.training.internal;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.LeftOnMismatchException;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.internal.group.WorkerContext;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.ShardingOptions;
import io.gradwire.training.adapter.ModelAdapter;
import io.gradwire.training.adapter.ShardedOptimizer;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A replica that makes every update together with the whole group: by one round of a gradient
 * reducer or of parameter servers, or by a sharded step.
 *
 * <p>A rank that has run out of batches keeps taking part in rounds with weight 0. The first round
 * in which all ranks do so ends the epoch, so no rank needs to know another's number of batches.
 *
 * <p>Any group call may first make this worker join, which replaces the model, step and epoch with
 * the group's. So no value read from the model before a call may be used after it.
 */
public final class SynchronousReplica implements DefaultReplica {
  private static final Logger LOG = LoggerFactory.getLogger(SynchronousReplica.class);
  private static final String CLOSING =
      "Replica.close (after an error there, or out of batches without a sync)";

  private final Communicator world;
  private final WorkerSettings settings;
  private final ModelAdapter adapter;
  private final ReplicaOptions options;

  private final Kernels kernels;
  private final GradientAccumulator accumulator;
  private final ModelState model;
  private final GradientSync gradientSync;
  private long syncedStep;
  private long syncedChecksum;
  private int loadCount;
  private boolean closed;

  /**
   * Makes the ranks' models equal, or fetches the state of a running group if this worker is
   * joining.
   *
   * @param optimizer required if the options shard the weights
   */
  public SynchronousReplica(
      Communicator communicator,
      ModelAdapter adapter,
      ReplicaOptions options,
      @Nullable ShardedOptimizer optimizer) {
    this.world = communicator;
    settings = WorkerContext.of(communicator).settings();
    this.adapter = adapter;
    this.options = options;
    kernels = settings.kernels().open();
    accumulator = new GradientAccumulator(kernels);
    model = new ModelState(adapter, options, kernels, this::onLoaded);
    model.setLineage(ClosedRunRegistry.of(world).lineageFor(model.id()));
    GradientSync opened = null;
    try {
      opened = openGradientSync(optimizer);
      gradientSync = opened;
      gradientSync.start();
    } catch (RuntimeException e) {
      if (opened != null) {
        opened.close();
      }
      kernels.close();
      throw e;
    }
    markSynced(model.checksum());
  }

  private GradientSync openGradientSync(@Nullable ShardedOptimizer optimizer) {
    if (optimizer == null && settings.serverSettings().hasServers()) {
      return new ServerGradientSync(
          WorkerContext.of(world), model, options.compression(), accumulator);
    }
    GroupCommunicator communicator = GroupCommunicator.of(world);
    if (optimizer == null) {
      return new AllReduceGradientSync(
          communicator,
          communicator.reducer("model", adapter.layout(), options.compression()),
          model,
          accumulator);
    }
    ShardingOptions sharding =
        ShardingOptions.defaults()
            .weights(options.shardedWeights().orElseThrow())
            .gradients(options.compression())
            .secondCopy(false);
    return new ShardedGradientSync(
        new ShardSet(new ShardGroup(communicator, "model"), adapter.layout(), sharding),
        optimizer,
        model,
        accumulator);
  }

  private void onLoaded() {
    accumulator.clear();
    loadCount++;
  }

  private void markSynced(long checksum) {
    syncedStep = model.step();
    syncedChecksum = checksum;
  }

  @Override
  public void onBatch(double examples) {
    GradientAccumulator.requireExamples(examples);
    beginBatch();
    WorkerContext.of(world).onServerStep();
    if (model.batches() + 1 < options.batchesPerRound() && !gradientSync.isJoining()) {
      accumulator.add(adapter.gradient(), examples);
      model.countBatch();
      kernels.clear(adapter.gradient());
    } else {
      model.finishStep(reduce(examples));
    }
  }

  /** Ends an epoch together with the other ranks. */
  @Override
  public void endEpoch() {
    syncWithGroup(true);
    model.countEpoch(false);
  }

  @Override
  public void sync() {
    syncWithGroup(false);
  }

  /** Applies the others' rounds until all ranks have arrived, and then compares the weights. */
  private void syncWithGroup(boolean endsEpoch) {
    int loadsBefore = loadCount;
    boolean joining = gradientSync.isJoining();
    while (true) {
      Round round;
      do {
        beginBatch();
        round = reduce(0);
        model.apply(round);
      } while (ModelState.isStep(round));
      gradientSync.makeExact();
      UnaryOperator<CallSignature> addChecksum =
          call -> {
            markSynced(model.checksum());
            return model.addChecksum(call, syncedChecksum);
          };
      Map<Integer, byte[]> messages =
          gradientSync
              .barrier(
                  CallSignature.of("sync"), addChecksum, new byte[] {(byte) (endsEpoch ? 1 : 0)})
              .orElse(null);
      if (messages == null) {
        joining = true;
        continue;
      }
      // A worker that joined meanwhile may have arrived at an epoch end when it wanted a plain
      // sync, or the reverse.
      messages.remove(world.rank());
      boolean othersEndEpoch =
          messages.values().stream().anyMatch(message -> message.length > 0 && message[0] != 0);
      if ((!joining && loadCount == loadsBefore)
          || messages.isEmpty()
          || othersEndEpoch == endsEpoch) {
        return;
      }
      if (othersEndEpoch) {
        model.countEpoch(true);
        return;
      }
    }
  }

  private void beginBatch() {
    requireOpen();
    model.beginBatch();
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the replica is closed");
    }
  }

  private Round reduce(double batchExamples) {
    double examples = accumulator.drainInto(adapter.gradient(), batchExamples);
    if (examples > 0) {
      adapter.prepareGradient();
    }
    return gradientSync.reduce(examples);
  }

  @Override
  public long step() {
    model.programEpochs().markGroupCountsRead();
    return model.step();
  }

  @Override
  public long epoch() {
    model.programEpochs().markGroupCountsRead();
    return model.epoch();
  }

  @Override
  public Compression compression() {
    return options.compression();
  }

  @Override
  public Optional<Round> lastRound() {
    return model.lastRound();
  }

  @Override
  public void save(Path folder) {
    requireOpen();
    gradientSync.save(folder);
  }

  /**
   * This replica's checkpoint contents, for a pipeline that saves all its stages together. Not
   * available with sharded weights or parameter servers.
   */
  public Checkpointable checkpointable() {
    requireOpen();
    adapter.refresh();
    return ((AllReduceGradientSync) gradientSync).checkpointable();
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    requireOpen();
    adapter.refresh();
    boolean found = gradientSync.load(folder, resumes);
    if (found) {
      onRestored();
    }
    return found;
  }

  /** Call it after loading a checkpoint through {@link #checkpointable}. */
  public void onRestored() {
    // The gradient has served as scratch, and a framework may add the next batch's to it.
    kernels.clear(adapter.gradient());
    markSynced(model.checksum());
  }

  /**
   * Checks that all ranks close with the same weights. Unlike a sync, this does not wait for ranks
   * that still have batches: an exception may be leaving the try block that closes the replica, and
   * the others must not wait for this worker's shard.
   */
  private void syncOnClose() {
    CallSignature closing =
        settings.isElastic() ? CallSignature.leavingOnMismatch(CLOSING) : CallSignature.of(CLOSING);
    if (model.step() != syncedStep || model.batches() > 0 || !gradientSync.isExact()) {
      gradientSync.barrier(closing, UnaryOperator.identity(), new byte[0]);
      sync();
      return;
    }
    adapter.refresh();
    long checksum = model.checksum();
    if (checksum != syncedChecksum) {
      try {
        gradientSync.barrier(
            model.addChecksum(closing, checksum), UnaryOperator.identity(), new byte[0]);
      } catch (GradwireException e) {
        throw new MismatchException(
            String.format(
                Locale.ROOT,
                "the weights of rank %d changed outside the group's steps, and not alike on all"
                    + " ranks; pretrain, fit a part of the model or load weights only while no"
                    + " replica is attached (%s)",
                world.rank(),
                e.getMessage()));
      }
    }
  }

  @Override
  public void close() {
    if (closed) {
      return;
    }
    try {
      if (gradientSync.shouldSyncOnClose()) {
        syncOnClose();
      }
    } catch (LeftOnMismatchException e) {
      LOG.warn(
          "Rank {} has closed its replica while the others train, and so has left the group; its"
              + " residuals are lost",
          world.rank());
    } finally {
      closed = true;
      try {
        adapter.release();
      } finally {
        gradientSync.close();
        ClosedRunRegistry.of(world).recordClose(model.id(), model.lineage(), model.step());
        kernels.close();
      }
    }
  }
}
