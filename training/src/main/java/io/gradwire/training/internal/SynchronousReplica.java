package io.gradwire.training.internal;

import io.gradwire.Communicator;
import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.group.Member;
import io.gradwire.internal.group.Reducer;
import io.gradwire.training.Replica;
import io.gradwire.training.ReplicaOptions;
import java.util.Optional;
import java.util.function.UnaryOperator;
import org.jspecify.annotations.Nullable;

/**
 * A replica whose every update is one round of a gradient reducer.
 *
 * <p>A rank that has run out of batches goes on applying rounds at weight 0. The first round in
 * which all do so ends the epoch, so no rank needs to know another's number of batches.
 */
public final class SynchronousReplica implements Replica {
  private static final int STEPS_BETWEEN_CHECKS = 16;

  private final Member world;
  private final Learner learner;
  private final ReplicaOptions options;
  private final Reducer reducer;
  private final Kernels kernels;
  private final Accumulator accumulator;
  private long step;
  private long epoch;
  private @Nullable Round lastRound;
  private UnaryOperator<Call> position = UnaryOperator.identity();
  private long syncedStep;
  private long syncedChecksum;
  private boolean closed;

  /** Makes the ranks' models equal. It is a collective call. */
  public SynchronousReplica(Communicator communicator, Learner learner, ReplicaOptions options) {
    this.world = Member.of(communicator);
    this.learner = learner;
    this.options = options;
    EqualStart.run(world, learner, options);
    reducer = world.reducer("model", learner.layout(), options.compression());
    kernels = world.settings().kernels().open();
    accumulator = new Accumulator(kernels);
    step = learner.counts().step();
    epoch = learner.counts().epoch();
    syncedStep = step;
    syncedChecksum = checksum();
  }

  /**
   * Takes a batch whose mean gradient is in the learner's tensor, and leaves there the update for
   * the framework to apply. That is zero while batches accumulate.
   */
  public void batch(double examples) {
    beginBatch();

    if (accumulator.batches() + 1 < options.batchesPerRound()) {
      accumulator.add(learner.gradient(), examples);
      kernels.clear(learner.gradient());
    } else {
      finishStep(reduce(examples));
    }
  }

  /** Ends an epoch together with the other ranks. */
  public void endEpoch() {
    sync();
    epoch++;
  }

  @Override
  public void sync() {
    while (true) {
      beginBatch();
      int missing = options.batchesPerRound() - 1 - accumulator.batches();
      Round round = reduce(0);
      if (round.contributors().isEmpty()
          && !round.leftOut().containsValue(Round.Reason.NOT_FINITE)) {
        break;
      }
      learner.skipBatches(missing);
      finishStep(round);
      learner.applyUpdate();
    }
    long checksum = checksum();
    world.gather(sameWeights(checksum).apply(Call.of("sync")), new byte[0]);
    syncedStep = step;
    syncedChecksum = checksum;
  }

  /** Sets the model's count of steps, and notes where a new round starts from. */
  private void beginBatch() {
    if (closed) {
      throw new IllegalStateException("the replica is closed");
    }
    learner.refresh();
    long modelEpoch = learner.counts().epoch();
    learner.setCounts(new Learner.Counts(step, modelEpoch));
    if (accumulator.batches() == 0) {
      String where = "step " + step + " of epoch " + modelEpoch;
      UnaryOperator<Call> weights =
          step % STEPS_BETWEEN_CHECKS == 0 ? sameWeights(checksum()) : UnaryOperator.identity();
      position =
          call ->
              weights.apply(call.with(where, "end each epoch on every rank, and in the same way"));
    }
  }

  private long checksum() {
    return Digests.crc32c(learner.weights());
  }

  private UnaryOperator<Call> sameWeights(long checksum) {
    String fact = "weights with the checksum %08x at step %d".formatted(checksum, step);
    return call ->
        call.with(
            fact,
            "the replicas have drifted apart, so change weights and learning rates on all ranks"
                + " alike, and use one kind of processor if the optimizer rounds differently on"
                + " another");
  }

  private Round reduce(double batchExamples) {
    double examples = accumulator.drainInto(learner.gradient(), batchExamples);
    if (examples > 0) {
      learner.prepare();
    }
    return reducer.reduce(learner.gradient(), examples, position);
  }

  /** With no contributor the update is zero, and the optimizer does not see the round. */
  private void finishStep(Round round) {
    if (!round.contributors().isEmpty()) {
      learner.computeUpdate(round);
    }
    lastRound = round;
    step++;
  }

  @Override
  public long step() {
    return step;
  }

  @Override
  public long epoch() {
    return epoch;
  }

  @Override
  public Compression compression() {
    return options.compression();
  }

  @Override
  public Optional<Round> lastRound() {
    return Optional.ofNullable(lastRound);
  }

  /**
   * Unlike a sync, this does not wait for ranks that still have batches: closing may be the end of
   * a try block that an exception is leaving, and the others must not train on without our shard.
   */
  private void endTogether() {
    Call closing =
        Call.of("Replica.close (after an error there, or out of batches without a sync)");
    if (step != syncedStep || accumulator.batches() > 0) {
      world.gather(closing, new byte[0]);
      sync();
      return;
    }
    long checksum = checksum();
    if (checksum != syncedChecksum) {
      try {
        world.gather(sameWeights(checksum).apply(closing), new byte[0]);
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
      if (world.isIntact()) {
        endTogether();
      }
    } finally {
      closed = true;
      learner.release();
      reducer.close();
      kernels.close();
    }
  }
}
