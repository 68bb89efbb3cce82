package io.gradwire.training.internal.local;

import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.LocalSgdSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.MomentumUpdate;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.internal.call.FlushRounds;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The outer optimizer of local updates. It holds the weights w that all workers share, and updates
 * them and one worker's own weights x. At each exchange, with e the reducer's residual:
 *
 * <pre>
 * d = x at the last exchange - x
 * e = decay·e + d
 * x = w - keep·e
 * w -= outer(mean of what the workers send from their e)
 * </pre>
 *
 * {@link #rebase} computes the first three lines, except that the reducer adds d to e. {@link
 * #apply} computes the last. It does not touch x, and so can run in the background during the next
 * steps. One thread at a time may call.
 *
 * <p>Under top-k, much of what a worker has learned is only in its x. So before the workers adopt
 * w, a <i>flush</i> sets w to the mean of their x, or to one of them: see {@link
 * LocalSgdProgressSketch}.
 */
public final class OuterOptimizer {

  private static final String WEIGHTS = "model/shared";
  private static final String VELOCITY = "model/outer";

  /**
   * Parts that are updated by the same rule. Statistics keep all of their progress and take the
   * plain mean, so that their w is the mean of the workers' x, and a variance stays positive.
   */
  private record PartGroup(PartView parts, boolean compressed, float keep, MomentumUpdate outer) {}

  private final Kernels kernels;
  private final List<PartGroup> groups;
  final PartView trained;
  final PartView unfrozen;
  private final PartView frozen;
  private final float keep;
  private final Tensor shared;
  private final Tensor baseline;

  /** This worker's progress before a round, and the workers' mean after it. */
  private final Tensor change;

  /** The outer step's momentum buffer. It is empty without momentum. */
  private final Tensor velocity;

  /**
   * The kernels must not be shared with another thread. The arrays are allocated on the device of
   * {@code like}.
   */
  public OuterOptimizer(LocalSgdSpec spec, Layout layout, Kernels kernels, Tensor like) {
    this.kernels = kernels;
    MomentumUpdate outer = new MomentumUpdate((float) -spec.rate(), (float) spec.momentum(), true);
    groups =
        Stream.of(
                new PartGroup(
                    PartView.of(layout, Layout.Kind.COMPRESSED), true, (float) spec.keep(), outer),
                new PartGroup(
                    PartView.of(layout, Layout.Kind.DENSE), false, (float) spec.keep(), outer),
                new PartGroup(
                    PartView.of(layout, Layout.Kind.STATISTIC),
                    false,
                    1,
                    new MomentumUpdate(-1, 0, false)))
            .filter(group -> group.parts.length() > 0)
            .toList();
    trained = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    unfrozen =
        PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE, Layout.Kind.STATISTIC);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    keep = (float) spec.keep();
    kernels.useDeviceOf(like);
    shared = kernels.allocate(layout.length());
    baseline = kernels.allocate(layout.length());
    change = kernels.allocate(layout.length());
    velocity = kernels.allocate(outer.momentum() > 0 ? layout.length() : 0);
  }

  /** Initializes the shared weights from a worker's. All workers must pass the same weights. */
  public void startFrom(Tensor workerWeights) {
    kernels.copy(workerWeights, shared);
    kernels.copy(workerWeights, baseline);
    kernels.clear(velocity);
  }

  /** The tensor that goes through the reducer. */
  public Tensor change() {
    return change;
  }

  /** The checksum of the shared weights, without the frozen parts, which no round changes. */
  public long checksum() {
    return kernels.crc32c(unfrozen.view(shared));
  }

  /** The frozen parts of the shared weights. */
  public Tensor frozen() {
    return frozen.view(shared);
  }

  /**
   * Copies a worker's frozen parts, which its program may have written to, into the shared weights.
   */
  public void copyFrozenFrom(Tensor workerWeights) {
    kernels.copy(frozen.view(workerWeights), frozen());
  }

  /** Makes the next round leave this worker out as not finite. */
  public void markNotFinite() {
    unfrozen.view(change).write(0, new float[] {Float.NaN}, 0, 1);
  }

  /** Puts a worker's progress d in {@link #change}, and resets its weights to w - keep·e. */
  public void rebase(Tensor workerWeights, @Nullable Tensor residual, float decay) {
    for (PartGroup group : groups) {
      PartView parts = group.parts;
      kernels.rebase(
          parts.view(workerWeights),
          parts.view(baseline),
          parts.view(shared),
          group.compressed ? residual : null,
          decay,
          group.keep,
          parts.view(change));
    }
  }

  /**
   * Overwrites a worker's weights with the shared ones. Progress that has not gone through {@link
   * #rebase} is dropped.
   */
  public void copySharedTo(Tensor workerWeights) {
    kernels.copy(shared, workerWeights);
    setBaseline(workerWeights);
  }

  /** Makes these weights the baseline from which the worker's next progress is measured. */
  public void setBaseline(Tensor workerWeights) {
    kernels.copy(workerWeights, baseline);
  }

  /**
   * Undoes a worker's steps since the last exchange. A round may run meanwhile, so the caller
   * brings its own kernels.
   */
  public void revert(Tensor workerWeights, Kernels callersKernels) {
    callersKernels.copy(unfrozen.view(baseline), unfrozen.view(workerWeights));
  }

  /** Puts the full difference between the shared weights and a worker's in {@link #change}. */
  public void prepareFlush(Tensor workerWeights) {
    kernels.sum(
        List.of(unfrozen.view(shared), unfrozen.view(workerWeights)),
        SumCoefficients.firstPlus(-1),
        unfrozen.view(change));
  }

  /** Sketches the difference that {@link #prepareFlush} has computed. */
  public LocalSgdProgressSketch sketch(Tensor workerWeights, double examples) {
    return LocalSgdProgressSketch.of(
        examples, kernels.sumOfSquares(trained.view(workerWeights)), trained.view(change));
  }

  /**
   * Applies the mean that a round of a flush has left in {@link #change}, without an outer step.
   */
  public void applyFlush(FlushRounds.Slice slice) {
    Tensor target = slice.viewIn(shared);
    kernels.sum(List.of(target, slice.viewIn(change)), SumCoefficients.firstPlus(-1), target);
  }

  /** Removes from a residual the share that was in the worker's weights, which a flush has sent. */
  public void subtractFlushed(Tensor residual) {
    kernels.sum(List.of(residual), SumCoefficients.times(1 - keep), residual);
  }

  /** Applies the outer step to the mean that a round has left in {@link #change}. */
  public void apply(Round round) {
    if (round.contributors().isEmpty()) {
      return;
    }

    for (PartGroup group : groups) {
      PartView parts = group.parts;
      kernels.accumulate(
          parts.view(change),
          group.outer,
          group.outer.momentum() > 0 ? parts.view(velocity) : null,
          parts.view(shared));
    }
  }

  /** Adds live views of the shared weights and the outer momentum. */
  public void save(CheckpointWriter out) {
    out.put(WEIGHTS, shared);
    if (velocity.length() > 0) {
      out.put(VELOCITY, velocity);
    }
  }

  /** Whether a checkpoint has what {@link #save} adds. */
  public static boolean isIn(CheckpointEntryReader in) {
    return in.has(WEIGHTS);
  }

  /** Throws a {@link CheckpointException} unless {@link #load} would work. */
  public void requireCompatible(CheckpointEntryReader in) {
    in.requireTensor(WEIGHTS, shared);
    if (velocity.length() > 0 && in.has(VELOCITY)) {
      in.requireTensor(VELOCITY, velocity);
    }
  }

  /**
   * Loads the shared weights and the outer momentum. Momentum that was not saved starts from zero.
   */
  public void load(CheckpointEntryReader in) {
    requireCompatible(in);
    in.read(WEIGHTS, shared);
    if (velocity.length() > 0 && in.has(VELOCITY)) {
      in.read(VELOCITY, velocity);
    } else {
      kernels.clear(velocity);
    }
  }

  /**
   * A view of all that {@link #save} adds, for broadcasting to a worker that has no checkpoint
   * file.
   */
  public Tensor state() {
    return Tensor.concat(List.of(shared, velocity));
  }
}
