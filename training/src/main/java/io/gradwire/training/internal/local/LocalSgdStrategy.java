package io.gradwire.training.internal.local;

import io.gradwire.GradwireException;
import io.gradwire.MismatchException;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.internal.call.NonFiniteCounter;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.LeftOnMismatchException;
import io.gradwire.internal.group.GroupCommunicator;
import io.gradwire.training.internal.modelstate.ModelState;
import io.gradwire.training.internal.modelstate.SyntheticRound;
import io.gradwire.training.internal.replica.ReducerStrategy;
import io.gradwire.training.internal.replica.SyncStrategy;
import java.util.Locale;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The strategy of local updates. It runs the adapter's optimizer on this worker's own gradients,
 * and has {@link LocalSgd} exchange the changes of the weights.
 */
public final class LocalSgdStrategy extends LocalSgd implements ReducerStrategy {
  private static final Logger LOG = LoggerFactory.getLogger(LocalSgdStrategy.class);

  private int nonFiniteStreak;

  public LocalSgdStrategy(GroupCommunicator world, ModelState model, LocalSgdSettings settings) {
    super(world, "model", settings, model);
  }

  @Override
  public void beginBatch() {
    adoptGroupState();
    workerWeights.requireUnmodified();
    model.beginLocalBatch();
  }

  @Override
  public void step(double examples) {
    step(examples, isExchangeDue(), false);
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
        workerWeights.revertIfNonFinite();
      }
    } else if (due || outsideBatch) {
      model.apply(SyntheticRound.ofLocalStep(world.rank(), examples));
    } else {
      model.finishStep(SyntheticRound.ofLocalStep(world.rank(), examples));
    }
    if (!usable || due || outsideBatch) {
      model.clearGradient();
    }
    onStep(examples, due);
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
  public void stepWithoutBatch() {
    beginBatch();
    boolean due = isExchangeDue();
    model.setStep(model.step() + 1);
    onStepWithoutBatch(due);
  }

  @Override
  public void sync(boolean endsEpoch) {
    stepFromAccumulated();
    super.sync(endsEpoch);
  }

  @Override
  public IdleOutcome idle() {
    stepFromAccumulated();
    return super.idle();
  }

  private void stepFromAccumulated() {
    adoptGroupState();
    model.beginLocalBatch();
    double examples = model.mergeAccumulated(0);
    if (examples > 0) {
      step(examples, false, true);
    }
  }

  /**
   * Training that bypasses the adapter would otherwise silently leave each rank with a different
   * model.
   */
  private void requireEqualWeights() {
    CallSignature closing = SyncStrategy.closingCall(world.settings());
    try {
      world.gather(model.addChecksum(closing, workerWeights.checksum()), new byte[0]);
    } catch (GradwireException | LeftOnMismatchException e) {
      throw new MismatchException(
          "the weights changed outside the group's steps, and not alike on all ranks; make such"
              + " changes only while no replica is attached ("
              + e.getMessage()
              + ")");
    }
  }

  /**
   * Returns whether all ranks are closing. Unlike a sync, this does not wait for ranks that still
   * have batches, because an exception may be leaving the try block that closes the replica.
   */
  private boolean areAllClosing() {
    awaitExchange();
    if (!world.isIntact()) {
      return false;
    }
    adoptGroupState();
    if (world.view().isJoining()) {
      return false;
    }
    try {
      world.gather(SyncStrategy.closingCall(world.settings()), new byte[0]);
      return true;
    } catch (LeftOnMismatchException e) {
      LOG.warn(
          "Rank {} has closed its replica while the others train, and so has left the group; it"
              + " keeps its own weights",
          world.rank());
      return false;
    }
  }

  @Override
  public void equalizeWeights() {
    if (!isSynced() && areAllClosing()) {
      sync(false);
    }
  }

  @Override
  public void syncOnClose() {
    if (!isSynced() && areAllClosing()) {
      sync(false);
    } else if (world.isIntact() && !world.view().isJoining() && workerWeights.isModified()) {
      requireEqualWeights();
    }
  }
}
