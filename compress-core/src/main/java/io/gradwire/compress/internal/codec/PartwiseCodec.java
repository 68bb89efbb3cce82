package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.Checkpoint;
import io.gradwire.compress.internal.checkpoint.Contents;
import io.gradwire.compress.internal.kernel.Kernels;
import java.util.stream.IntStream;

/** The base class of PowerSGD and custom codecs: a sub-codec of a {@link CompositeCodec} that encodes each part separately. It has error feedback, and saves one more entry of codec state per part. Its chunks do not depend on the world size. */
abstract class PartwiseCodec implements PieceCodec, Pieces {
  final Layout layout;
  final Kernels kernels;
  private Feedback feedback;

  /** True until the codec has state of its own. Saved codec state is loaded only while this is true. */
  private boolean fresh = true;

  /** Takes ownership of the kernels. All of the layout's parts must be of the compressed kind. */
  PartwiseCodec(Layout layout, Kernels kernels, boolean withFeedback) {
    this.layout = layout;
    this.kernels = kernels;
    feedback = new Feedback(kernels, new PartView(layout.parts()), withFeedback);
  }

  /** Saves the codec's own state, such as PowerSGD's last Q. Unlike residuals, the states of two ranks cannot be added. */
  abstract void saveLearnt(Contents out);

  abstract long maxLearntBytes();

  /** Validates the saved codec state, and returns an action that loads it. */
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
