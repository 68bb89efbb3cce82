package io.gradwire.training.internal;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.GaveWayException;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.util.Map;
import java.util.Optional;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A replica whose every update is one round of a gradient reducer.
 *
 * <p>A rank that has run out of batches goes on applying rounds at weight 0. The first round in
 * which all do so ends the epoch, so no rank needs to know another's number of batches.
 *
 * <p>Any call of the group may find that this worker has to join first. The model and its counts
 * are then the group's by the time the call goes out, so nothing here is read before it and used
 * after.
 */
public final class SynchronousReplica implements Replica {
  private static final Logger LOG = LoggerFactory.getLogger(SynchronousReplica.class);
  private static final String CLOSING =
      "Replica.close (after an error there, or out of batches without a sync)";

  private final Member world;
  private final Learner learner;
  private final ReplicaOptions options;
  private final Reducer reducer;
  private final Kernels kernels;
  private final Accumulator accumulator;
  private final ModelState model;
  private final Checkpoints checkpoints;
  private long syncedStep;
  private long syncedChecksum;
  private int loads;
  private boolean closed;

  /** Makes the ranks' models equal, or gives this one the state of a group that is running. */
  public SynchronousReplica(Communicator communicator, Learner learner, ReplicaOptions options) {
    this.world = Member.of(communicator);
    this.learner = learner;
    this.options = options;
    reducer = world.reducer("model", learner.layout(), options.compression());
    kernels = world.settings().kernels().open();
    accumulator = new Accumulator(kernels);
    model = new ModelState(learner, options, this::loaded);
    checkpoints = new Checkpoints(world, reducer, model, accumulator);
    try {
      reducer.share(model);
      if (world.asMember(() -> EqualStart.run(world, model, true, 0)).isEmpty()) {
        world.catchUp();
        LOG.info("Rank {} has the running group's model as of step {}", world.rank(), model.step());
      }
    } catch (RuntimeException e) {
      reducer.close();
      kernels.close();
      throw e;
    }
    synced(model.checksum());
  }

  private void loaded() {
    accumulator.clear();
    loads++;
  }

  private void synced(long checksum) {
    syncedStep = model.step();
    syncedChecksum = checksum;
  }

  /**
   * Takes a batch whose mean gradient is in the learner's tensor, and leaves there the update for
   * the framework to apply. That is zero while batches accumulate.
   */
  public void batch(double examples) {
    beginBatch();
    if (model.batches() + 1 < options.batchesPerRound() && !world.view().isJoining()) {
      accumulator.add(learner.gradient(), examples);
      model.countBatch();
      kernels.clear(learner.gradient());
    } else {
      model.finishStep(reduce(examples));
    }
  }

  /** Ends an epoch together with the other ranks. */
  public void endEpoch() {
    meet(true);
    model.countEpoch(false);
  }

  @Override
  public void sync() {
    meet(false);
  }

  /** Applies the others' rounds until all have come here, and then compares the weights. */
  private void meet(boolean endsEpoch) {
    int loadsBefore = loads;
    boolean joining = world.view().isJoining();
    while (true) {
      Round round;
      do {
        beginBatch();
        round = reduce(0);
        model.apply(round);
      } while (ModelState.isStep(round));
      Map<Integer, byte[]> notes =
          world.gather(
              Call.of("sync"),
              call -> {
                synced(model.checksum());
                return model.sameWeights(call, syncedChecksum);
              },
              new byte[] {(byte) (endsEpoch ? 1 : 0)});
      // A worker that entered on the way may have come to another meeting than the one that it
      // meant.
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
    return reducer.reduce(learner.gradient(), examples, model::place);
  }

  @Override
  public long step() {
    return model.step();
  }

  @Override
  public long epoch() {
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
    checkpoints.save(folder);
  }

  @Override
  public void restore(Path folder) {
    if (!resume(folder)) {
      throw new CheckpointException(
          folder
              + " holds no checkpoint on any rank; give the folder that save() wrote to, or call"
              + " resume() to start afresh without one");
    }
  }

  @Override
  public boolean resume(Path folder) {
    requireOpen();
    Optional<Boolean> found = world.asMember(() -> checkpoints.restore(folder));
    if (found.isEmpty()) {
      world.catchUp();
    }
    if (found.orElse(true)) {
      synced(model.checksum());
    }
    return found.orElse(true);
  }

  /**
   * Unlike a sync, this does not wait for ranks that still have batches: closing may be the end of
   * a try block that an exception is leaving, and the others must not wait for our shard.
   */
  private void endTogether() {
    Call closing = world.settings().isElastic() ? Call.yielding(CLOSING) : Call.of(CLOSING);
    if (model.step() != syncedStep || model.batches() > 0) {
      world.gather(closing, new byte[0]);
      sync();
      return;
    }
    long checksum = model.checksum();
    if (checksum != syncedChecksum) {
      try {
        world.gather(model.sameWeights(closing, checksum), new byte[0]);
      } catch (GradwireException e) {
        throw new MismatchException(
            "the weights of rank %d changed outside the group's steps, and not alike on all ranks; pretrain, fit a part of the model or load weights only while no replica is attached (%s)"
                .formatted(world.rank(), e.getMessage()));
      }
    }
  }

  @Override
  public void close() {
    if (closed) {
      return;
    }
    try {
      if (world.isIntact() && !world.view().isJoining()) {
        endTogether();
      }
    } catch (GaveWayException e) {
      LOG.warn(
          "Rank {} has closed its replica while the others train, and so has left the group; its"
              + " residuals are lost",
          world.rank());
    } finally {
      closed = true;
      learner.release();
      reducer.close();
      kernels.close();
    }
  }
}
