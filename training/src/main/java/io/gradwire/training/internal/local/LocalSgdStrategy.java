package io.gradwire.training.internal.local;

import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.Round;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.internal.call.NonFiniteCounter;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.LeftOnMismatchException;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.internal.modelstate.LocalRound;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.replica.SyncStrategy;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Locale;
import java.util.Optional;

/**
 * The strategy of local updates. It runs the adapter's optimizer on this worker's own gradients,
 * and has {@link LocalSgd} exchange the changes of the weights.
 */
public final class LocalSgdStrategy implements SyncStrategy {

  private final GroupCommunicator world;

  private final ModelState model;
  private final LocalSgd localSgd;
  private int nonFiniteStreak;

  public LocalSgdStrategy(GroupCommunicator world, ModelState model, LocalSgdSpec spec) {
    this.world = world;
    this.model = model;
    localSgd = new LocalSgd(world, "model", spec, model);
  }

  @Override
  public void beginBatch() {
    localSgd.adoptGroupState();
    localSgd.workerWeights().requireUnmodified();
    model.beginLocalBatch();
  }

  @Override
  public void step(double examples) {
    step(examples, localSgd.isExchangeDue(), false);
  }

  /**
   * Makes an optimizer step. Normally the framework applies the update. This method applies it if
   * an exchange needs it now, or if the framework is not in a batch.
   */
  private void step(double examples, boolean due, boolean outsideBatch) {
    boolean usable = model.isGradientWithin(Float.MAX_VALUE);
    nonFiniteStreak = usable ? 0 : nonFiniteStreak + 1;
    if (!usable) {
      model.skipStep();
      if (!due) {
        // Non-finite weights may be the cause. An exchange checks them itself.
        localSgd.workerWeights().revertIfNonFinite();
      }
    } else if (due || outsideBatch) {
      model.apply(LocalRound.of(world.rank(), examples));
    } else {
      model.finishStep(LocalRound.of(world.rank(), examples));
    }
    if (!usable || due || outsideBatch) {
      model.clearGradient();
    }
    localSgd.onStep(examples, due);
    if (!outsideBatch) {
      // The framework calls its listeners next, and only then increments its step.
      model.adapter().setCounts(Math.max(0, model.step() - 1), model.frameworkEpoch());
    }
    if (nonFiniteStreak >= NonFiniteCounter.LIMIT) {
      throw new NonFiniteException(
          String.format(
              Locale.ROOT,
              "the gradient of rank %d has held NaN or infinity %d times in a row; lower the"
                  + " learning rate, or check that rank's data",
              world.rank(),
              nonFiniteStreak));
    }
  }

  @Override
  public void sync(boolean endsEpoch) {
    localSgd.adoptGroupState();
    model.beginLocalBatch();
    double examples = model.mergeAccumulated(0);
    if (examples > 0) {
      step(examples, false, true);
    }
    localSgd.sync(endsEpoch);
  }

  @Override
  public Optional<Duration> timeWaited() {
    return localSgd.timeWaited();
  }

  @Override
  public Optional<Round> lastRound() {
    return localSgd.lastRound();
  }

  @Override
  public void adoptGroupState() {
    localSgd.adoptGroupState();
  }

  @Override
  public void save(Path folder) {
    localSgd.save(folder, () -> sync(false));
  }

  @Override
  public boolean load(Path folder, boolean resumes) {
    return localSgd.load(folder, resumes);
  }

  /**
   * Training that bypasses the adapter would otherwise silently leave each rank with a different
   * model.
   */
  private void requireEqualWeights() {
    CallSignature closing = SyncStrategy.closingCall(world.settings());
    try {
      world.gather(model.addChecksum(closing, localSgd.workerWeights().checksum()), new byte[0]);
    } catch (GradwireException | LeftOnMismatchException e) {
      throw new MismatchException(
          "the weights changed outside the group's steps, and not alike on all ranks; make such"
              + " changes only while no replica is attached ("
              + e.getMessage()
              + ")");
    }
  }

  @Override
  public void syncOnClose() {
    if ((!localSgd.isSynced() || model.batches() > 0) && localSgd.areAllClosing()) {
      sync(false);
    } else if (world.isIntact()
        && !world.view().isJoining()
        && localSgd.workerWeights().isModified()) {
      requireEqualWeights();
    }
  }

  @Override
  public void close() {
    localSgd.close();
  }
}
