package io.gradwire.training.internal.local;

import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.codec.StatefulCodec;
import io.gradwire.compress.internal.codec.sparse.SparseDeltaCodec;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.RebaseOperands;
import io.gradwire.compress.internal.kernel.RebaseRule;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.List;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;

/**
 * Tracks how far one worker's weights x have moved, and keeps them near the shared weights w. At
 * each exchange, with e the codec's residual:
 *
 * <pre>
 * d = x at the last exchange - x
 * e = decay·e + d + lead·(d - the last d)
 * x = w - keep·e
 * </pre>
 *
 * An optimizer's momentum spreads each gradient over the following steps, and waiting in the
 * residual delays it again. The term with {@code lead} undoes the first delay. It adds up to lead·d
 * over any number of exchanges, so it changes when progress is sent, but not how much.
 *
 * <p>Under top-k, much of what a worker has learned is only in its x. So before the workers adopt
 * w, a <i>flush</i> sets w to the mean of their x, or to one of them: see {@link
 * LocalSgdProgressSketch}.
 */
public final class LocalProgress {
  private final LocalSgdSpec spec;
  private final OuterOptimizer outer;
  private final LocalSgdParts parts;
  private final StatefulCodec codec;
  private final Kernels kernels;

  /** The last d. It is empty without a lead. */
  private final Tensor previous;

  /** The lead with which {@link #previous} is in the residual. */
  private float lastLead;

  /** Shares the outer optimizer's codec and kernels. */
  public LocalProgress(LocalSgdSpec spec, OuterOptimizer outer) {
    this.spec = spec;
    this.outer = outer;
    parts = outer.parts;
    codec = outer.codec;
    kernels = outer.kernels;
    previous = kernels.allocate(spec.number("lead") > 0 ? outer.shared.length() : 0);
  }

  /**
   * Whether this worker's data has been found to differ from the group's. Its own progress would
   * then bias its gradients, so it keeps none, and waits for each exchange.
   */
  public boolean hasDrifted() {
    return codec.sparseDeltaCodec().filter(SparseDeltaCodec::hasDrifted).isPresent();
  }

  private float keep() {
    return hasDrifted() ? 0 : (float) spec.keep();
  }

  private @Nullable Tensor residual(LocalSgdParts.Group group) {
    return switch (group.route()) {
      case SPARSE -> codec.sparseDeltaCodec().orElseThrow().residual(outer.shared);
      case RULE -> codec.residualOf(group.parts().parts().get(0).name());
      case WHOLE, STATISTIC -> null;
    };
  }

  private void forEachResidual(BiConsumer<PartView, Tensor> action) {
    for (LocalSgdParts.Group group : parts.groups) {
      Tensor residual = residual(group);
      if (residual != null) {
        action.accept(group.parts(), residual);
      }
    }
  }

  /**
   * Hands a worker's progress to the next round, and resets its weights, after its step number
   * {@code step}.
   */
  public void prepareExchange(Tensor workerWeights, long step) {
    double lead = spec.number("lead");
    // Adam's first steps have their full length at once, with no momentum behind them to undo.
    lastLead =
        (float) (lead * (1 - StrictMath.pow(lead / (1 + lead), (double) Math.max(0, step - 1))));
    rebase(
        workerWeights,
        new RebaseRule((float) spec.number("decay"), keep(), lastLead),
        previous.length() > 0);
  }

  /**
   * Moves a worker's weights by what rounds have done to the shared ones since its last exchange.
   */
  void followShared(Tensor workerWeights) {
    rebase(workerWeights, new RebaseRule(1, keep(), 0), false);
  }

  /**
   * Like {@link #followShared}, but the steps since the last exchange stay whole in the weights,
   * and out of the residual: x = w - keep·e - d. A flush must follow.
   */
  void followSharedForFlush(Tensor workerWeights) {
    for (LocalSgdParts.Group group : parts.groups) {
      Tensor own = group.parts().view(parts.unfrozen.view(workerWeights));
      Tensor baseline = group.parts().view(outer.baseline);
      Tensor shared = group.parts().view(outer.shared);
      Tensor residual = residual(group);
      if (residual == null) {
        kernels.sum(List.of(own, baseline, shared), SumCoefficients.of(1, -1, 1), own);
      } else {
        kernels.sum(
            List.of(own, baseline, shared, residual), SumCoefficients.of(1, -1, 1, -keep()), own);
      }
    }
  }

  private void rebase(Tensor workerWeights, RebaseRule rule, boolean withLead) {
    Tensor own = parts.unfrozen.view(workerWeights);
    for (LocalSgdParts.Group group : parts.groups) {
      PartView view = group.parts();
      Tensor residual = residual(group);
      boolean leads = residual != null && withLead;
      kernels.rebase(
          new RebaseOperands(
              view.view(own),
              view.view(outer.baseline),
              view.view(outer.shared),
              residual,
              leads ? view.view(previous) : null,
              group.route() == LocalSgdParts.Route.SPARSE ? null : view.view(outer.change)),
          leads
              ? rule
              : new RebaseRule(
                  rule.decay(),
                  group.route() == LocalSgdParts.Route.STATISTIC ? 1 : rule.keep(),
                  0));
    }
  }

  /**
   * Overwrites a worker's weights with the shared ones. Progress that has not gone through {@link
   * #prepareExchange} is dropped.
   */
  public void copySharedTo(Tensor workerWeights) {
    kernels.copy(outer.shared, parts.unfrozen.view(workerWeights));
    setBaseline(workerWeights);
  }

  /** Makes these weights the baseline from which the worker's next progress is measured. */
  void setBaseline(Tensor workerWeights) {
    kernels.copy(parts.unfrozen.view(workerWeights), outer.baseline);
  }

  /**
   * Subtracts lead·d from the residual now, and not at the next exchange. The residual is then all
   * that a checkpoint needs.
   */
  void settleLead() {
    if (lastLead > 0) {
      forEachResidual(
          (view, residual) ->
              kernels.sum(
                  List.of(residual, view.view(previous)),
                  SumCoefficients.firstPlus(-lastLead),
                  residual));
    }
    forgetLead();
  }

  /** Call it when the residual has been replaced. */
  void forgetLead() {
    kernels.clear(previous);
    lastLead = 0;
  }

  /** Drops the unsent progress, which a worker that has just joined has made on other weights. */
  public void discard() {
    forEachResidual((view, residual) -> kernels.clear(residual));
    forgetLead();
  }

  /**
   * Undoes a worker's steps since the last exchange. A round may run meanwhile, so the caller
   * brings its own kernels.
   */
  void revert(Tensor workerWeights, Kernels callersKernels) {
    callersKernels.copy(outer.baseline, parts.unfrozen.view(workerWeights));
  }

  /**
   * Overwrites the baseline with the full difference between the shared weights and a worker's, and
   * returns a sketch of it. The worker must adopt the shared weights after the flush.
   */
  LocalSgdProgressSketch prepareFlush(Tensor workerWeights, double examples) {
    kernels.sum(
        List.of(outer.shared, parts.unfrozen.view(workerWeights)),
        SumCoefficients.firstPlus(-1),
        outer.baseline);
    return LocalSgdProgressSketch.of(
        examples,
        kernels.sumOfSquares(parts.trained.view(workerWeights)),
        PartView.of(parts.layout(), Layout.Kind.COMPRESSED, Layout.Kind.DENSE)
            .view(outer.baseline));
  }

  /**
   * Removes from the residuals the share that was in the worker's weights, which a flush has sent.
   */
  void subtractFlushed() {
    forEachResidual(
        (view, residual) ->
            kernels.sum(List.of(residual), SumCoefficients.times(1 - keep()), residual));
  }
}
