package io.gradwire.training.internal.local;

import io.gradwire.Round;
import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.codec.LocalSpec;
import io.gradwire.compress.internal.codec.PartView;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.Recurrence;
import io.gradwire.compress.internal.kernel.Weights;
import io.gradwire.internal.call.FlushRounds;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * The outer optimizer of local updates. It holds the weights w that all workers share, and updates them and one worker's own weights x. At each exchange, with e the reducer's residual:
 *
 * <pre>
 * d = x at the last exchange - x
 * e = decay·e + d
 * x = w - keep·e
 * w -= outer(mean of what the workers send from their e)
 * </pre>
 *
 * {@link #rebase} computes the first three lines, except that the reducer adds d to e. {@link #apply} computes the last. It does not touch x, and so can run in the background during the next steps. One thread at a time may call.
 *
 * <p>Under top-k, much of what a worker has learned is only in its x. So before the workers adopt w, a <i>flush</i> sets w to the mean of their x, or to one of them: see {@link ProgressSketch}.
 */
public final class SharedWeights {

  private static final String WEIGHTS = "model/shared";
  private static final String VELOCITY = "model/outer";

  /** Parts that are updated by the same rule. Statistics keep all of their progress and take the plain mean, so that their w is the mean of the workers' x, and a variance stays positive. */
  private record Kind(PartView parts, boolean compressed, float keep, Recurrence outer) {}

  private final Kernels kernels;
  private final List<Kind> kinds;
  private final PartView trained;
  private final PartView moving;
  private final PartView frozen;
  private final float keep;
  private final Tensor shared;
  private final Tensor last;

  /** This worker's progress before a round, and the workers' mean after it. */
  private final Tensor change;

  /** The outer step's momentum buffer. It is empty without momentum. */
  private final Tensor velocity;

  /** The kernels must not be shared with another thread. The arrays are allocated on the device of {@code like}. */
  public SharedWeights(LocalSpec spec, Layout layout, Kernels kernels, Tensor like) {
    this.kernels = kernels;
    Recurrence outer = new Recurrence((float) -spec.rate(), (float) spec.momentum(), true);
    kinds =
        Stream.of(
                new Kind(
                    PartView.of(layout, Layout.Kind.COMPRESSED), true, (float) spec.keep(), outer),
                new Kind(PartView.of(layout, Layout.Kind.DENSE), false, (float) spec.keep(), outer),
                new Kind(
                    PartView.of(layout, Layout.Kind.STATISTIC),
                    false,
                    1,
                    new Recurrence(-1, 0, false)))
            .filter(kind -> kind.parts.length() > 0)
            .toList();
    trained = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE);
    moving = PartView.of(layout, Layout.Kind.COMPRESSED, Layout.Kind.DENSE, Layout.Kind.STATISTIC);
    frozen = PartView.of(layout, Layout.Kind.FROZEN);
    keep = (float) spec.keep();
    kernels.follow(like);
    shared = kernels.allocate(layout.length());
    last = kernels.allocate(layout.length());
    change = kernels.allocate(layout.length());
    velocity = kernels.allocate(outer.momentum() > 0 ? layout.length() : 0);
  }

  /** Initializes the shared weights from a worker's. All workers must pass the same weights. */
  public void startFrom(Tensor own) {
    kernels.copy(own, shared);
    kernels.copy(own, last);
    kernels.clear(velocity);
  }

  /** The tensor that goes through the reducer. */
  public Tensor change() {
    return change;
  }

  /** The checksum of the shared weights, without the frozen parts, which no round changes. */
  public long checksum() {
    return kernels.crc32c(moving.in(shared));
  }

  /** The frozen parts of the shared weights. */
  public Tensor frozen() {
    return frozen.in(shared);
  }

  /** Copies a worker's frozen parts, which its program may have written to, into the shared weights. */
  public void takeFrozen(Tensor own) {
    kernels.copy(frozen.in(own), frozen());
  }

  /** Makes the next round leave this worker out as not finite. */
  public void markNotFinite() {
    moving.in(change).write(0, new float[] {Float.NaN}, 0, 1);
  }

  /** Puts a worker's progress d in {@link #change}, and resets its weights to w - keep·e. */
  public void rebase(Tensor own, @Nullable Tensor unsent, float decay) {
    for (Kind kind : kinds) {
      PartView parts = kind.parts;
      kernels.rebase(
          parts.in(own),
          parts.in(last),
          parts.in(shared),
          kind.compressed ? unsent : null,
          decay,
          kind.keep,
          parts.in(change));
    }
  }

  /** Overwrites a worker's weights with the shared ones. Progress that has not gone through {@link #rebase} is dropped. */
  public void settle(Tensor own) {
    kernels.copy(shared, own);
    measureFrom(own);
  }

  /** Makes these weights the baseline from which the worker's next progress is measured. */
  public void measureFrom(Tensor own) {
    kernels.copy(own, last);
  }

  /** Undoes a worker's steps since the last exchange. A round may run meanwhile. */
  public void revert(Tensor own) {
    kernels.copy(moving.in(last), moving.in(own));
  }

  /** Puts the full difference between the shared weights and a worker's in {@link #change}. */
  public void prepareFlush(Tensor own) {
    kernels.sum(
        List.of(moving.in(shared), moving.in(own)), Weights.firstPlus(-1), moving.in(change));
  }

  /** Sketches the difference that {@link #prepareFlush} has computed. */
  public ProgressSketch sketch(Tensor own, double examples) {
    return ProgressSketch.of(examples, kernels.sumOfSquares(trained.in(own)), trained.in(change));
  }

  /** Applies the mean that a round of a flush has left in {@link #change}, without an outer step. */
  public void applyFlush(FlushRounds.Slice slice) {
    Tensor target = slice.in(shared);
    kernels.sum(List.of(target, slice.in(change)), Weights.firstPlus(-1), target);
  }

  /** Removes from a residual the share that was in the worker's weights, which a flush has sent. */
  public void subtractFlushed(Tensor unsent) {
    kernels.sum(List.of(unsent), Weights.times(1 - keep), unsent);
  }

  /** Applies the outer step to the mean that a round has left in {@link #change}. */
  public void apply(Round round) {
    if (round.contributors().isEmpty()) {
      return;
    }

    for (Kind kind : kinds) {
      PartView parts = kind.parts;
      kernels.accumulate(
          parts.in(change),
          kind.outer,
          kind.outer.momentum() > 0 ? parts.in(velocity) : null,
          parts.in(shared));
    }
  }

  /** Adds live views of the shared weights and the outer momentum. */
  public void save(Contents out) {
    out.put(WEIGHTS, shared);
    if (velocity.length() > 0) {
      out.put(VELOCITY, velocity);
    }
  }

  /** Whether a checkpoint has what {@link #save} adds. */
  public static boolean isIn(Checkpoint in) {
    return in.has(WEIGHTS);
  }

  /** Throws a {@link CheckpointException} unless {@link #load} would work. */
  public void requireFit(Checkpoint in) {
    in.requireFit(WEIGHTS, shared);
    if (velocity.length() > 0 && in.has(VELOCITY)) {
      in.requireFit(VELOCITY, velocity);
    }
  }

  /** Loads the shared weights and the outer momentum. Momentum that was not saved starts from zero. */
  public void load(Checkpoint in) {
    requireFit(in);
    in.read(WEIGHTS, shared);
    if (velocity.length() > 0 && in.has(VELOCITY)) {
      in.read(VELOCITY, velocity);
    } else {
      kernels.clear(velocity);
    }
  }

  /** A view of all that {@link #save} adds, for broadcasting to a worker that has no checkpoint file. */
  public Tensor state() {
    return Tensor.concat(List.of(shared, velocity));
  }
}
