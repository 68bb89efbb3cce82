package io.gradwire.testkit.internal;

import io.gradwire.Round;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.internal.call.ReducerState;
import io.gradwire.internal.call.SharedModel;
import io.gradwire.internal.exchange.Call;
import io.gradwire.testkit.internal.world.Violation;
import io.gradwire.training.internal.local.LocalState;
import io.gradwire.training.internal.local.SharedWeights;

/** The model of a simulated worker under local updates, which uses the library's real {@link SharedWeights}. It takes its next step as soon as a round has begun, so that the round overlaps with the step. */
final class DriftingModel implements Toy, LocalState.Owner {

  private static final float ROUNDING = 0.01f;

  private final LocalSpec spec;
  private final SharedWeights weights;
  private final LocalState state;
  private final float[] own = new float[ToyModel.LENGTH];
  private final Tensor optimizer = Tensor.wrap(new float[1]);
  private long steps;
  private boolean computing;

  /** The sum of the gradients that its steps have applied since the last exchange. */
  private float progress;

  DriftingModel(LocalSpec spec, Kernels kernels) {
    this.spec = spec;
    weights = new SharedWeights(spec, Layout.flat(own.length), kernels, Tensor.wrap(own));
    state = new LocalState(weights, Call.of("toy"), this);
  }

  @Override
  public SharedModel shared() {
    return state;
  }

  @Override
  public LocalState.Position position() {
    Violation.unless(!computing, () -> "a round read the counts while the training thread was computing");
    return new LocalState.Position(steps, 0, 0, 0, new byte[0]);
  }

  @Override
  public Tensor weights() {
    Violation.unless(!computing, () -> "a round read the weights while the training thread was computing");
    return Tensor.wrap(own);
  }

  @Override
  public Tensor optimizerState() {
    Violation.unless(
        !computing, () -> "a round accessed the optimizer while the training thread was computing");
    return optimizer;
  }

  @Override
  public void overwritten() {}

  private void pickUp() {
    LocalState.Move move = state.takeMove();
    if (move != null) {
      steps = move.to().step();
      weights.settle(Tensor.wrap(own));
      progress = 0;
    }
  }

  @Override
  public int prepare(int block, float[] values, ReducerState residuals) {
    pickUp();
    weights.rebase(Tensor.wrap(own), residuals.unsent(), 1);
    double sent = Judge.byBlock(Judge.values(weights.change()), 1).get(block);
    Violation.unless(
        Math.abs(sent - progress) <= ROUNDING,
        () -> "steps worth " + progress + " have made a change of " + sent);
    int given = Math.round(progress);
    steps++;
    computing = spec.overlap() && state.goesBehind();
    progress = 0;
    for (int i = 0; i < values.length; i++) {
      own[block * Judge.BLOCK + i] -= values[i];
      progress += values[i];
    }
    return given;
  }

  @Override
  public void finished(Round round) {
    weights.apply(round);
    computing = false;
    state.cameBack();
  }
}
