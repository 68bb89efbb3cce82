package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.ReplicatedState;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.training.internal.local.LocalProgress;
import io.gradwire.training.internal.local.LocalSgdJoinerState;
import io.gradwire.training.internal.local.LocalSgdParts;
import io.gradwire.training.internal.local.LocalSgdSettings;
import io.gradwire.training.internal.local.OuterOptimizer;
import java.util.List;

/**
 * The model of a simulated worker under local updates, which uses the library's real {@link
 * OuterOptimizer}. It takes its next step as soon as a round has begun, so that the round overlaps
 * with the step.
 */
final class SimLocalSgdModel implements SimGroupModel, LocalSgdJoinerState.WorkerModel {

  private static final float TOLERANCE = 0.01f;

  private final LocalSgdSpec spec;
  private final StatefulCodec codec;
  private final OuterOptimizer sharedWeights;
  private final LocalProgress localProgress;
  private final LocalSgdJoinerState state;
  private final float[] localWeights;
  private final Tensor optimizer = Tensor.wrap(new float[1]);
  private float[] lastResult = new float[0];
  private long steps;
  private boolean computing;

  /** The sum of the gradients that its steps have applied since the last exchange. */
  private float progress;

  SimLocalSgdModel(LocalSgdSettings settings, Layout layout, StatefulCodec codec, Kernels kernels) {
    localWeights = new float[(int) layout.length()];
    spec = settings.spec();
    this.codec = codec;
    LocalSgdParts parts = new LocalSgdParts(spec, layout);
    sharedWeights = new OuterOptimizer(settings, parts, codec, kernels, Tensor.wrap(localWeights));
    localProgress = new LocalProgress(spec, sharedWeights);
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
  public List<Tensor> ownTensors() {
    check(!computing, "a round accessed the optimizer while the training thread was computing");
    return List.of(optimizer);
  }

  @Override
  public void onOverwritten() {}

  private void applyPendingMove() {
    LocalSgdJoinerState.CatchUp catchUp = state.takeCatchUp();
    if (catchUp != null) {
      steps = catchUp.position().step();
      localProgress.discard();
      localProgress.copySharedTo(Tensor.wrap(localWeights));
      progress = 0;
    }
  }

  @Override
  public int prepare(int block, float[] values) {
    applyPendingMove();
    double before = residualOf(block);
    localProgress.prepareExchange(Tensor.wrap(localWeights), steps);
    double sent = residualOf(block) - before;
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
    lastResult = LostGradientChecker.values(sharedWeights.state());
    sharedWeights.apply(round);
    float[] after = LostGradientChecker.values(sharedWeights.state());
    for (int i = 0; i < after.length; i++) {
      lastResult[i] -= after[i];
    }
    computing = false;
    state.endBackgroundRound();
  }

  /** At an outer rate of 1, the mean is how far the shared weights have moved. */
  @Override
  public float[] lastResult() {
    return lastResult;
  }

  private double residualOf(int block) {
    Tensor residual = codec.residualOf("flat");
    return residual == null
        ? 0
        : LostGradientChecker.sumOfBlock(LostGradientChecker.values(residual), block);
  }
}
