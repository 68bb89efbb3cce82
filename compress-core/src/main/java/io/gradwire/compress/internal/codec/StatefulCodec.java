package io.gradwire.compress.internal.codec;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.state.CodecState;
import io.gradwire.compress.internal.codec.state.ErrorFeedback;
import io.gradwire.compress.internal.frame.FrameHeader;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * A codec for the steps of training, which keeps state from one step to the next. It encodes a step
 * either as one frame, like any {@link Compressor}, or in chunks, through a {@link ChunkedStep}.
 *
 * <p>A subclass supplies the chunks, and names its state with {@link #keepState}. This class saves,
 * restores and resets that state. The frame of a step is its chunks packed together, unless the
 * subclass has a frame format of its own.
 */
public abstract class StatefulCodec implements Compressor, CodecState {
  protected final Layout layout;
  protected final Kernels kernels;
  protected final ErrorFeedback feedback;

  private final CodecSpec spec;
  private final StepCount steps = new StepCount();
  private List<CodecState> states = List.of();
  private @Nullable ChunkedStep chunkedStep;
  private @Nullable FrameAssembler assembler;
  private boolean closed;

  /** Takes ownership of the kernels. */
  protected StatefulCodec(CodecSpec spec, Layout layout, Kernels kernels) {
    this.spec = spec;
    this.layout = layout;
    this.kernels = kernels;
    feedback = new ErrorFeedback(kernels);
  }

  /** Adds to the state that this codec saves. A checkpoint holds it in this order. */
  protected final void keepState(CodecState... more) {
    states = Stream.concat(states.stream(), Stream.of(more)).toList();
  }

  /** The number of calls of {@link #compress(Tensor)}, for {@link #keepState}. */
  protected final CodecState stepCount() {
    return steps;
  }

  /**
   * Whether a step can send values left over from earlier steps, through a residual or momentum.
   */
  public abstract boolean keepsResidual();

  /**
   * Checks that {@link ChunkedStep#begin} would accept a gradient, without affecting any result.
   *
   * @throws NonFiniteException if it would not
   */
  public abstract void checkGradient(Tensor gradient, ChunkedStep.StepParams params);

  /** Implements {@link #splitIntoChunks}. */
  protected abstract ChunkedStep createChunkedStep(int worldSize);

  /**
   * Splits this codec's steps into chunks for a group of this size. The result uses this codec's
   * state. It stays valid across a reset or a restore, until this is called with another size.
   */
  public final ChunkedStep splitIntoChunks(int worldSize) {
    requireOpen();
    assembler = null;
    chunkedStep = createChunkedStep(worldSize);
    return chunkedStep;
  }

  @Override
  public final Frame compress(Tensor tensor) {
    Frame result = compress(tensor, steps.count(), 1, 1);
    steps.increment();
    return result;
  }

  /**
   * Like {@link #compress(Tensor)}, for a member of a group.
   *
   * @param step the group's round count, which sets the density during warm-up
   * @param scale multiplies the gradient, but not the statistics
   * @param members how many ranks share the clipping limit
   */
  public Frame compress(Tensor tensor, long step, float scale, int members) {
    return assembler(tensor).encode(tensor, new ChunkedStep.StepParams(step, scale, members, 0));
  }

  /** The maximum size of any rank's frame in that step. */
  public long maxFrameBytes(long step) {
    return assembler().maxBytes(step);
  }

  @Override
  public void decompress(Frame frame, Tensor tensor) {
    try {
      decodeAndSum(List.of(frame), SumCoefficients.mean(1), tensor);
    } catch (CorruptAddendException e) {
      throw e.frameError();
    }
  }

  /**
   * Overwrites {@code out} with the weighted sum of the frames; statistics get the unweighted mean.
   * All frames are validated before {@code out} changes.
   *
   * @throws CorruptAddendException saying which frame is corrupt
   */
  public void decodeAndSum(List<? extends Frame> frames, SumCoefficients coefficients, Tensor out) {
    assembler(out).decodeAndSum(frames, coefficients, out);
  }

  private FrameAssembler assembler(Tensor tensor) {
    checkTensor(tensor);
    spec.requireCompressor();
    return assembler();
  }

  private FrameAssembler assembler() {
    requireOpen();
    if (assembler == null) {
      ChunkedStep step = chunkedStep == null ? splitIntoChunks(1) : chunkedStep;
      assembler =
          new FrameAssembler(step, layout, FrameHeader.fingerprint(spec.text(), layout), kernels);
    }
    return assembler;
  }

  /**
   * The sum of squares of the rank's own residual, without the owner residual. Costs one pass over
   * it.
   */
  public double residualSumOfSquares() {
    return feedback.sumOfSquares();
  }

  /**
   * The residual of the compressed parts, end to end, or null unless this is a top-k codec that has
   * one. The caller may reduce the magnitudes of its elements before the next step.
   */
  public @Nullable Tensor sparseResidual() {
    return null;
  }

  @Override
  public final void save(Path file) {
    CheckpointWriter out = new CheckpointWriter(CodecIdentity.KIND);
    save(out);
    out.save(file);
  }

  @Override
  public final void save(CheckpointWriter out) {
    requireOpen();
    states.forEach(state -> state.save(out));
  }

  @Override
  public final long maxStateBytes() {
    return states.stream().mapToLong(CodecState::maxStateBytes).sum();
  }

  /** Keeps the old state until the new one is fully loaded, because any disk read can fail. */
  @Override
  public final void restore(Path file) {
    requireOpen();
    try (CheckpointEntryReader in = CheckpointEntryReader.open(file, CodecIdentity.KIND)) {
      requireCompatible(in);
      Runnable undo = reset();
      try {
        absorb(in, 1);
      } catch (RuntimeException | Error e) {
        undo.run();
        throw e;
      }
    }
  }

  /**
   * Checks that saved state can be added to this codec's, and changes nothing.
   *
   * @throws CheckpointException if it has another codec, momentum or parts, or is not finite
   */
  public final void requireCompatible(CheckpointEntryReader in) {
    // Nothing overflows at a scale of 0.
    prepareAbsorb(in, 0);
  }

  /**
   * Adds {@code scale} times the saved residual and velocity to the current ones, and keeps the
   * larger step count. After {@link #reset} and with a scale of 1, this codec continues bit for bit
   * as the saved one would have.
   *
   * @throws CheckpointException as {@link #requireCompatible} does, or if the sum could overflow;
   *     nothing has changed then
   */
  public final void absorb(CheckpointEntryReader in, float scale) {
    prepareAbsorb(in, scale).run();
  }

  @Override
  public final Runnable prepareAbsorb(CheckpointEntryReader in, float scale) {
    requireOpen();
    if (!Float.isFinite(scale)) {
      throw new IllegalArgumentException("the scale is " + scale + "; pass a finite one");
    }
    List<Runnable> loads = states.stream().map(state -> state.prepareAbsorb(in, scale)).toList();
    return () -> loads.forEach(Runnable::run);
  }

  @Override
  public final Runnable reset() {
    requireOpen();
    List<Runnable> undos = states.stream().map(CodecState::reset).toList();
    return () -> undos.forEach(Runnable::run);
  }

  /** Throws unless this codec is open and the tensor has the layout's length. */
  public final void checkTensor(Tensor tensor) {
    requireOpen();
    PartView.requireLength(layout, tensor);
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the compressor is closed; make a new one");
    }
  }

  @Override
  public void close() {
    closed = true;
    chunkedStep = null;
    assembler = null;
    feedback.reset();
    kernels.close();
  }
}
