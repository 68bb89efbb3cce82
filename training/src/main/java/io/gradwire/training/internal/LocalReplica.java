package io.gradwire.training.internal;

import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.Compression;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.Streaks;
import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.GaveWayException;
import io.gradwire.internal.group.Member;
import io.gradwire.training.ReplicaOptions;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Locale;
import java.util.Optional;

/** A replica under local updates: it runs its own optimizer on its own gradients, and periodically exchanges the changes of its weights. */
final class LocalReplica implements SteppedReplica {

  private final Member world;
  private final Learner learner;
  private final ReplicaOptions options;
  private final Kernels kernels;
  private final Accumulator accumulator;
  private final ModelState model;
  private final LocalExchanges exchanges;
  private int notFinite;
  private boolean closed;

  LocalReplica(Member world, LocalSpec spec, Learner learner, ReplicaOptions options) {
    this.world = world;
    this.learner = learner;
    this.options = options;
    kernels = world.settings().kernels().open();
    try {
      accumulator = new Accumulator(kernels);
      model = new ModelState(learner, options, kernels, accumulator::clear);
      model.setLineage(ClosedRuns.of(world).open(model.id()));
      exchanges = new LocalExchanges(world, "model", spec, learner, model, accumulator);
    } catch (RuntimeException | Error e) {
      kernels.close();
      throw e;
    }
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the replica is closed");
    }
  }

  @Override
  public void batch(double examples) {
    requireOpen();
    exchanges.pickUp();
    exchanges.own().requireUntouched();
    model.beginOwnBatch();
    if (model.batches() + 1 < options.batchesPerRound()) {
      accumulator.add(learner.gradient(), examples);
      model.countBatch();
      kernels.clear(learner.gradient());
    } else {
      step(accumulator.drainInto(learner.gradient(), examples), exchanges.isDue(), false);
    }
  }

  /** Makes an optimizer step. Normally the framework applies the update. This method applies it if an exchange needs it now, or if the framework is not in a batch. */
  private void step(double examples, boolean due, boolean unattended) {
    boolean usable = model.isGradientWithin(Float.MAX_VALUE);
    notFinite = usable ? 0 : notFinite + 1;
    if (!usable) {
      model.skipStep();
      if (!due) {
        // Non-finite weights may be the cause. An exchange checks them itself.
        exchanges.own().recover();
      }
    } else if (due || unattended) {
      model.apply(ModelState.alone(world.rank(), examples));
    } else {
      model.finishStep(ModelState.alone(world.rank(), examples));
    }
    if (!usable || due || unattended) {
      kernels.clear(learner.gradient());
    }
    exchanges.stepped(examples, due);
    if (!unattended) {
      // The framework calls its listeners next, and only then increments its step.
      learner.setCounts(
          new Learner.Counts(Math.max(0, model.step() - 1), learner.counts().epoch()));
    }
    if (notFinite >= Streaks.LIMIT) {
      throw new NonFiniteException(
          String.format(
              Locale.ROOT,
              "the gradient of rank %d has held NaN or infinity %d times in a row; lower the"
                  + " learning rate, or check that rank's data",
              world.rank(),
              notFinite));
    }
  }

  private void meet(boolean endsEpoch) {
    requireOpen();
    exchanges.pickUp();
    model.beginOwnBatch();
    double examples = accumulator.drainInto(learner.gradient(), 0);
    if (examples > 0) {
      step(examples, false, true);
    }
    exchanges.meet(endsEpoch);
  }

  @Override
  public void endEpoch() {
    meet(true);
    model.countEpoch(false);
  }

  @Override
  public void sync() {
    meet(false);
  }

  @Override
  public long step() {
    pickUp();
    model.ownEpochs().groupCountsRead();
    return model.step();
  }

  @Override
  public long epoch() {
    pickUp();
    model.ownEpochs().groupCountsRead();
    return model.epoch();
  }

  @Override
  public Optional<Duration> timeWaited() {
    return exchanges.timeWaited();
  }

  @Override
  public Compression compression() {
    return options.compression();
  }

  @Override
  public Optional<Round> lastRound() {
    return exchanges.lastRound();
  }

  private void pickUp() {
    if (!closed) {
      exchanges.pickUp();
    }
  }

  @Override
  public void save(Path folder) {
    requireOpen();
    exchanges.save(folder, this::sync);
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    requireOpen();
    boolean found = exchanges.load(folder, resumes);
    // The gradient may have served as scratch, and a framework may add the next batch's to it.
    kernels.clear(learner.gradient());
    return found;
  }

  /** Training that bypasses the adapter would otherwise silently leave each rank with a different model. */
  private void requireChangedAlike() {
    Call closing =
        world.settings().isElastic() ? Call.yielding("Replica.close") : Call.of("Replica.close");
    try {
      world.gather(model.sameWeights(closing, exchanges.own().checksum()), new byte[0]);
    } catch (GradwireException | GaveWayException e) {
      throw new MismatchException(
          "the weights changed outside the group's steps, and not alike on all ranks; make such"
              + " changes only while no replica is attached ("
              + e.getMessage()
              + ")");
    }
  }

  @Override
  public void close() {
    if (closed) {
      return;
    }
    try {
      if ((!exchanges.isSettled() || model.batches() > 0) && exchanges.closesWithAll()) {
        sync();
      } else if (world.isIntact() && !world.view().isJoining() && exchanges.own().isTouched()) {
        requireChangedAlike();
      }
    } finally {
      closed = true;
      try {
        exchanges.close();
      } finally {
        ClosedRuns.of(world).close(model.id(), model.lineage(), model.step());
        kernels.close();
        learner.release();
      }
    }
  }
}
