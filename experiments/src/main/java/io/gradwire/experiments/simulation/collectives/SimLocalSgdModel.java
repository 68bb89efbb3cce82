package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.call.ReplicatedState;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.training.internal.local.LocalSgdJoinerState;
import io.gradwire.training.internal.local.OuterOptimizer;

/**
 * The model of a simulated worker under local updates, which uses the library's real {@link
 * OuterOptimizer}. It takes its next step as soon as a round has begun, so that the round overlaps
 * with the step.
 */
final class SimLocalSgdModel implements SimGroupModel, LocalSgdJoinerState.WorkerModel {

  private static final float TOLERANCE = 0.01f;

  private final LocalSgdSpec spec;
  private final OuterOptimizer sharedWeights;
  private final LocalSgdJoinerState state;
  private final float[] localWeights = new float[LostGradientChecker.GRADIENT_LENGTH];
  private final Tensor optimizer = Tensor.wrap(new float[1]);
  private long steps;
  private boolean computing;

  /** The sum of the gradients that its steps have applied since the last exchange. */
  private float progress;

  SimLocalSgdModel(LocalSgdSpec spec, Kernels kernels) {
    this.spec = spec;
    sharedWeights =
        new OuterOptimizer(
            spec, Layout.flat(localWeights.length), kernels, Tensor.wrap(localWeights));
    state = new LocalSgdJoinerState(sharedWeights, CallSignature.of("toy"), this);
  }

  @Override
  public ReplicatedState sharedState() {
    return state;
  }

  @Override
  public LocalSgdJoinerState.Position position() {
    check(!computing, "a round read the counts while the training thread was computing");
    return new LocalSgdJoinerState.Position(steps, 0, 0, 0, new byte[0]);
  }

  @Override
  public Tensor weights() {
    check(!computing, "a round read the weights while the training thread was computing");
    return Tensor.wrap(localWeights);
  }

  @Override
  public Tensor optimizerState() {
    check(!computing, "a round accessed the optimizer while the training thread was computing");
    return optimizer;
  }

  @Override
  public void onOverwritten() {}

  private void applyPendingMove() {
    LocalSgdJoinerState.CatchUp catchUp = state.takeCatchUp();
    if (catchUp != null) {
      steps = catchUp.position().step();
      sharedWeights.copySharedTo(Tensor.wrap(localWeights));
      progress = 0;
    }
  }

  @Override
  public int prepare(int block, float[] values, ReducerState residuals) {
    applyPendingMove();
    sharedWeights.rebase(Tensor.wrap(localWeights), residuals.unsent(), 1);
    double sent =
        LostGradientChecker.sumOfBlock(LostGradientChecker.values(sharedWeights.change()), block);
    check(
        Math.abs(sent - progress) <= TOLERANCE,
        "steps worth %s have made a change of %s",
        progress,
        sent);
    int contributed = Math.round(progress);
    steps++;
    computing = spec.overlap() && state.tryBeginBackgroundRound();
    progress = 0;
    for (int i = 0; i < values.length; i++) {
      localWeights[block * LostGradientChecker.BLOCK_LENGTH + i] -= values[i];
      progress += values[i];
    }
    return contributed;
  }

  @Override
  public void applyResult(Round round) {
    sharedWeights.apply(round);
    computing = false;
    state.endBackgroundRound();
  }
}
