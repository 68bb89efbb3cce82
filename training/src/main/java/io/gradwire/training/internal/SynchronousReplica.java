package io.gradwire.training.internal;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.GaveWayException;
import io.gradwire.internal.group.Gateway;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.settings.Settings;
import io.gradwire.training.ReplicaOptions;
import io.gradwire.training.ShardingOptions;
import java.nio.file.Path;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A replica that makes every update together with the whole group: by one round of a gradient reducer or of parameter servers, or by a sharded step.
 *
 * <p>A rank that has run out of batches keeps taking part in rounds with weight 0. The first round in which all ranks do so ends the epoch, so no rank needs to know another's number of batches.
 *
 * <p>Any group call may first make this worker join, which replaces the model, step and epoch with the group's. So no value read from the model before a call may be used after it.
 */
public final class SynchronousReplica implements SteppedReplica {
  private static final Logger LOG = LoggerFactory.getLogger(SynchronousReplica.class);
  private static final String CLOSING =
      "Replica.close (after an error there, or out of batches without a sync)";

  private final Communicator world;
  private final Settings settings;
  private final Learner learner;
  private final ReplicaOptions options;

  private final Kernels kernels;
  private final Accumulator accumulator;
  private final ModelState model;
  private final Updates updates;
  private long syncedStep;
  private long syncedChecksum;
  private int loads;
  private boolean closed;

  /**
   * Makes the ranks' models equal, or fetches the state of a running group if this worker is joining.
   * @param optimizer required if the options shard the weights
   */
  public SynchronousReplica(
      Communicator communicator,
      Learner learner,
      ReplicaOptions options,
      @Nullable ShardedOptimizer optimizer) {
    this.world = communicator;
    settings = Gateway.of(communicator).settings();
    this.learner = learner;
    this.options = options;
    kernels = settings.kernels().open();
    accumulator = new Accumulator(kernels);
    model = new ModelState(learner, options, kernels, this::loaded);
    model.setLineage(ClosedRuns.of(world).open(model.id()));
    Updates opened = null;
    try {
      opened = openUpdates(optimizer);
      updates = opened;
      updates.start();
    } catch (RuntimeException e) {
      if (opened != null) {
        opened.close();
      }
      kernels.close();
      throw e;
    }
    synced(model.checksum());
  }

  private Updates openUpdates(@Nullable ShardedOptimizer optimizer) {
    if (optimizer == null && settings.servers().areSet()) {
      return new ServedUpdates(Gateway.of(world), model, options.compression(), accumulator);
    }
    Member member = Member.of(world);
    if (optimizer == null) {
      return new WholeUpdates(
          member,
          member.reducer("model", learner.layout(), options.compression()),
          model,
          accumulator);
    }
    ShardingOptions sharding =
        ShardingOptions.defaults()
            .weights(options.shardedWeights().orElseThrow())
            .gradients(options.compression())
            .secondCopy(false);
    return new ShardedUpdates(
        new ShardSet(new Owners(member, "model"), learner.layout(), sharding),
        optimizer,
        model,
        accumulator);
  }

  private void loaded() {
    accumulator.clear();
    loads++;
  }

  private void synced(long checksum) {
    syncedStep = model.step();
    syncedChecksum = checksum;
  }

  @Override
  public void batch(double examples) {
    beginBatch();
    Gateway.of(world).stepBegins();
    if (model.batches() + 1 < options.batchesPerRound() && !updates.isJoining()) {
      accumulator.add(learner.gradient(), examples);
      model.countBatch();
      kernels.clear(learner.gradient());
    } else {
      model.finishStep(reduce(examples));
    }
  }

  /** Ends an epoch together with the other ranks. */
  @Override
  public void endEpoch() {
    meet(true);
    model.countEpoch(false);
  }

  @Override
  public void sync() {
    meet(false);
  }

  /** Applies the others' rounds until all ranks have arrived, and then compares the weights. */
  private void meet(boolean endsEpoch) {
    int loadsBefore = loads;
    boolean joining = updates.isJoining();
    while (true) {
      Round round;
      do {
        beginBatch();
        round = reduce(0);
        model.apply(round);
      } while (ModelState.isStep(round));
      updates.makeExact();
      UnaryOperator<Call> sameWeights =
          call -> {
            synced(model.checksum());
            return model.sameWeights(call, syncedChecksum);
          };
      Map<Integer, byte[]> notes =
          updates
              .meet(Call.of("sync"), sameWeights, new byte[] {(byte) (endsEpoch ? 1 : 0)})
              .orElse(null);
      if (notes == null) {
        joining = true;
        continue;
      }
      // A worker that joined meanwhile may have arrived at an epoch end when it wanted a plain
      // sync, or the reverse.
      notes.remove(world.rank());
      boolean theirs = notes.values().stream().anyMatch(note -> note.length > 0 && note[0] != 0);
      if ((!joining && loads == loadsBefore) || notes.isEmpty() || theirs == endsEpoch) {
        return;
      }
      if (theirs) {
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
    double examples = accumulator.drainInto(learner.gradient(), batchExamples);
    if (examples > 0) {
      learner.prepare();
    }
    return updates.reduce(examples);
  }

  @Override
  public long step() {
    model.ownEpochs().groupCountsRead();
    return model.step();
  }

  @Override
  public long epoch() {
    model.ownEpochs().groupCountsRead();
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
    updates.save(folder);
  }

  /** This replica's checkpoint contents, for a pipeline that saves all its stages together. Not available with sharded weights or parameter servers. */
  public CheckpointState files() {
    requireOpen();
    learner.refresh();
    return ((WholeUpdates) updates).files();
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    requireOpen();
    learner.refresh();
    boolean found = updates.load(folder, resumes);
    if (found) {
      restored();
    }
    return found;
  }

  /** Call it after loading a checkpoint through {@link #files}. */
  public void restored() {
    // The gradient has served as scratch, and a framework may add the next batch's to it.
    kernels.clear(learner.gradient());
    synced(model.checksum());
  }

  /** Checks that all ranks close with the same weights. Unlike a sync, this does not wait for ranks that still have batches: an exception may be leaving the try block that closes the replica, and the others must not wait for this worker's shard. */
  private void endTogether() {
    Call closing = settings.isElastic() ? Call.yielding(CLOSING) : Call.of(CLOSING);
    if (model.step() != syncedStep || model.batches() > 0 || !updates.isExact()) {
      updates.meet(closing, UnaryOperator.identity(), new byte[0]);
      sync();
      return;
    }
    learner.reread();
    long checksum = model.checksum();
    if (checksum != syncedChecksum) {
      try {
        updates.meet(model.sameWeights(closing, checksum), UnaryOperator.identity(), new byte[0]);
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
      if (updates.endsTogether()) {
        endTogether();
      }
    } catch (GaveWayException e) {
      LOG.warn(
          "Rank {} has closed its replica while the others train, and so has left the group; its"
              + " residuals are lost",
          world.rank());
    } finally {
      closed = true;
      try {
        learner.release();
      } finally {
        updates.close();
        ClosedRuns.of(world).close(model.id(), model.lineage(), model.step());
        kernels.close();
      }
    }
  }
}
