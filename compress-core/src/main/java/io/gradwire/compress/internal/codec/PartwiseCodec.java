package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.kernel.Kernels;
import java.util.stream.IntStream;

/**
 * A member of a {@link CompositeCodec} that treats each part on its own, with error feedback and
 * one more saved entry for each part. Its pieces are the same for any world size.
 */
abstract class PartwiseCodec implements PieceCodec, Pieces {
  final Layout layout;
  final Kernels kernels;
  private Feedback feedback;

  /** Whether nothing has been learnt since the last reset, so that saved entries can be taken. */
  private boolean fresh = true;

  /** Takes over the kernels. All of the layout's parts are compressed. */
  PartwiseCodec(Layout layout, Kernels kernels, boolean withFeedback) {
    this.layout = layout;
    this.kernels = kernels;
    feedback = new Feedback(kernels, new PartView(layout.parts()), withFeedback);
  }

  /** Adds what the codec has learnt. Unlike a residual, two ranks' entries do not add up. */
  abstract void saveLearnt(Contents out);

  abstract long maxLearntBytes();

  /** Checks the saved entries, and returns what would take them up. */
  abstract Runnable readLearnt(Checkpoint in);

  abstract void forgetLearnt();

  final void hasLearnt() {
    fresh = false;
  }

  final Feedback feedback() {
    return feedback;
  }

  static Tensor in(Tensor whole, Layout.Part part) {
    return whole.slice(part.offset(), part.length());
  }

  @Override
  public final Pieces pieces(int worldSize) {
    return this;
  }

  @Override
  public final boolean isStatistic(int piece) {
    return false;
  }

  @Override
  public final boolean isFramed() {
    return false;
  }

  @Override
  public final long usualBytes(long step, DataType type) {
    return IntStream.range(0, count()).mapToLong(piece -> maxBytes(piece, step)).sum();
  }

  @Override
  public final boolean carriesOver() {
    return feedback.isOn();
  }

  @Override
  public final void save(Contents out) {
    feedback.save(out);
    saveLearnt(out);
  }

  @Override
  public final double residualSquares() {
    return feedback.squares();
  }

  @Override
  public final long maxStateBytes() {
    return feedback.maxBytes() + maxLearntBytes();
  }

  @Override
  public final void requireFit(Checkpoint in, float scale) {
    examine(in, scale);
    readLearnt(in);
  }

  private SavedResiduals examine(Checkpoint in, float scale) {
    SavedResiduals saved = new SavedResiduals(in, kernels, layout);
    if (!feedback.canAbsorb(saved, scale)) {
      throw Refusals.overflow(in);
    }
    saved.requireAllMeasured();
    return saved;
  }

  @Override
  public final void absorb(Checkpoint in, float scale) {
    Runnable takeUp = readLearnt(in);
    feedback.absorb(examine(in, scale), scale);
    if (fresh) {
      takeUp.run();
      fresh = false;
    }
  }

  @Override
  public final void reset() {
    feedback = feedback.fresh();
    forgetLearnt();
    fresh = true;
  }

  @Override
  public final void close() {
    feedback = feedback.fresh();
    kernels.close();
  }
}
