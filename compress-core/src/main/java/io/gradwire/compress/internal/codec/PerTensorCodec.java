package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Layout;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.kernel.Kernels;
import java.util.stream.IntStream;

/**
 * The base class of PowerSGD and custom codecs: a sub-codec of a {@link CompositeCodec} that
 * encodes each part separately. It has error feedback, and saves one more entry of codec state per
 * part. Its chunks do not depend on the world size.
 */
abstract class PerTensorCodec implements StatefulCodec, ChunkedStep {
  final Layout layout;
  final Kernels kernels;
  private ErrorFeedback feedback;

  /**
   * True until the codec has state of its own. Saved codec state is loaded only while this is true.
   */
  private boolean stateEmpty = true;

  /** Takes ownership of the kernels. All of the layout's parts must be of the compressed kind. */
  PerTensorCodec(Layout layout, Kernels kernels, boolean withFeedback) {
    this.layout = layout;
    this.kernels = kernels;
    feedback = new ErrorFeedback(kernels, new PartView(layout.parts()), withFeedback);
  }

  /**
   * Saves the codec's own state, such as PowerSGD's last Q. Unlike residuals, the states of two
   * ranks cannot be added.
   */
  abstract void saveCodecState(CheckpointWriter out);

  abstract long maxCodecStateBytes();

  /** Validates the saved codec state, and returns an action that loads it. */
  abstract Runnable prepareCodecState(CheckpointEntryReader in);

  abstract void resetCodecState();

  final void markStateChanged() {
    stateEmpty = false;
  }

  final ErrorFeedback feedback() {
    return feedback;
  }

  static Tensor slice(Tensor whole, Layout.Part part) {
    return whole.slice(part.offset(), part.length());
  }

  @Override
  public final ChunkedStep splitIntoChunks(int worldSize) {
    return this;
  }

  @Override
  public final boolean isStatistic(int chunk) {
    return false;
  }

  @Override
  public final boolean hasWholeFrame() {
    return false;
  }

  @Override
  public final long estimatedBytes(long step, DataType type) {
    return IntStream.range(0, chunkCount()).mapToLong(chunk -> maxBytes(chunk, step)).sum();
  }

  @Override
  public final boolean keepsResidual() {
    return feedback.isEnabled();
  }

  @Override
  public final void save(CheckpointWriter out) {
    feedback.save(out);
    saveCodecState(out);
  }

  @Override
  public final double residualSumOfSquares() {
    return feedback.sumOfSquares();
  }

  @Override
  public final long maxStateBytes() {
    return feedback.maxBytes() + maxCodecStateBytes();
  }

  @Override
  public final void requireCompatible(CheckpointEntryReader in, float scale) {
    validate(in, scale);
    prepareCodecState(in);
  }

  private SavedResiduals validate(CheckpointEntryReader in, float scale) {
    SavedResiduals saved = new SavedResiduals(in, kernels, layout);
    if (!feedback.canAbsorb(saved, scale)) {
      throw CodecChecks.overflow(in);
    }
    saved.requireAllMeasured();
    return saved;
  }

  @Override
  public final void absorb(CheckpointEntryReader in, float scale) {
    Runnable load = prepareCodecState(in);
    feedback.absorb(validate(in, scale), scale);
    if (stateEmpty) {
      load.run();
      stateEmpty = false;
    }
  }

  @Override
  public final void reset() {
    feedback = feedback.emptyCopy();
    resetCodecState();
    stateEmpty = true;
  }

  @Override
  public final void close() {
    feedback = feedback.emptyCopy();
    kernels.close();
  }
}
