package io.gradwire.compress.internal.codec;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Compressor;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Layout;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import io.gradwire.compress.internal.codec.sparse.SparseDeltaCodec;
import io.gradwire.compress.internal.codec.state.CodecState;
import io.gradwire.compress.internal.codec.state.ErrorFeedback;
import io.gradwire.compress.internal.frame.CodecFrameHeader;
import io.gradwire.compress.internal.kernel.KernelChoice;
import io.gradwire.compress.internal.kernel.Kernels;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import org.jspecify.annotations.Nullable;

/**
 * A codec for the steps of training, which keeps state from one step to the next. It encodes a step
 * either as one frame, like any {@link Compressor}, or as {@link #chunks}.
 *
 * <p>With chunks, a rank that contributes a gradient calls {@link #begin}, and encodes each chunk.
 * Every rank then makes one or more attempts, each a {@link #beginAttempt} followed by merging and
 * decoding, and finally calls {@link #commit}. A joiner that is catching up only decodes, in chunk
 * order.
 *
 * <p>A subclass supplies the chunks, and names its state with {@link #keepState}. This class saves,
 * restores and resets that state. The frame of a step is its chunks packed together, unless the
 * subclass has a frame format of its own.
 */
public abstract class StatefulCodec implements Compressor, CodecState {
  /**
   * The parameters of one rank's step.
   *
   * @param step the group's step count, which sets the density during warm-up
   * @param scale multiplies the gradient, but not the statistics; 1 unless the codec keeps a
   *     residual
   * @param members how many ranks share the clipping limit
   * @param rank makes stochastic rounding differ between ranks
   */
  public record StepParams(long step, float scale, int members, int rank) {}

  /** The arguments of {@link #beginAttempt}. */
  protected record Attempt(long step, int rank, Tensor result) {}

  protected final Layout layout;
  protected final Kernels kernels;
  protected final ErrorFeedback feedback;
  protected final List<CodecChunk> chunks = new ArrayList<>();

  /** Counts the calls of {@link #compress(Tensor)}. */
  protected final CompressorStepCounter stepCount = new CompressorStepCounter();

  /** The step that has begun, or null if this rank has no gradient in it. */
  protected @Nullable StepParams begun;

  private final CodecSpec spec;
  private final List<CodecState> states = new ArrayList<>();
  private @Nullable Attempt attempt;
  private @Nullable ChunkedFramePacker packer;
  private long lastAttemptStep;
  private boolean closed;

  protected StatefulCodec(CodecSpec spec, Layout layout, KernelChoice choice) {
    this.spec = spec;
    this.layout = layout;
    kernels = choice.open();
    feedback = new ErrorFeedback(kernels);
  }

  /** Adds to the state that this codec saves. A checkpoint holds it in this order. */
  protected final void keepState(CodecState... more) {
    Collections.addAll(states, more);
  }

  /**
   * Whether a step can send values left over from earlier steps, through a residual or momentum.
   */
  public abstract boolean keepsResidual();

  /**
   * The chunks, which depend only on the spec, the layout and the world size. Together they cover
   * all parts that are not frozen. Do not change the list.
   */
  public final List<CodecChunk> chunks() {
    return chunks;
  }

  public ExchangePattern routing(int chunk) {
    return spec.routing();
  }

  /** The approximate total size of one rank's encoded chunks. It is the same on every rank. */
  public long estimatedBytes(long step, DataType type) {
    return chunks.stream().mapToLong(chunk -> chunk.maxBytes(step)).sum();
  }

  /** Whether {@link #begin} returns a frame, which may be sent instead of the chunks. */
  public boolean hasWholeFrame() {
    return false;
  }

  /**
   * Checks that {@link #begin} would accept a gradient, without affecting any result.
   *
   * @throws NonFiniteException if it would not
   */
  public abstract void checkGradient(Tensor gradient, StepParams params);

  /**
   * Starts a step with a gradient. The caller must not change a chunk's elements until that chunk
   * has been encoded.
   *
   * @return the whole frame if {@link #hasWholeFrame}, and otherwise null
   * @throws NonFiniteException if the gradient holds NaN or infinity, or could overflow the state;
   *     nothing has changed then
   */
  public abstract @Nullable Frame begin(Tensor gradient, StepParams params);

  protected final StepParams requireBegun() {
    if (begun == null) {
      throw new IllegalStateException("there is no gradient to encode; begin a step first");
    }
    return begun;
  }

  /**
   * Starts an attempt at a step, and discards the merges of any earlier attempt.
   *
   * @param result covers the whole layout, and receives the decoded chunks
   */
  public void beginAttempt(long step, int rank, Tensor result) {
    checkOutput(result);
    attempt = new Attempt(step, rank, result);
    lastAttemptStep = step;
    feedback.beginAttempt();
  }

  /**
   * The step of the latest attempt, which is the same on all members and on a joiner that replays
   * it.
   */
  public final long lastAttemptStep() {
    return lastAttemptStep;
  }

  /** Writes the result of a step to which nobody contributed. */
  public void clearResult(Tensor result) {
    kernels.clear(result);
  }

  protected final Attempt attempt() {
    return requireNonNull(attempt, "no attempt has begun");
  }

  /**
   * Commits the last attempt. The owner residual of chunks that this rank did not merge in that
   * attempt moves to its own residual.
   */
  public void commit() {
    feedback.commit();
    begun = null;
    attempt = null;
  }

  @Override
  public final Frame compress(Tensor tensor) {
    Frame result = compress(tensor, stepCount.count(), 1, 1);
    stepCount.increment();
    return result;
  }

  /** Like {@link #compress(Tensor)}, for a member of a group; see {@link StepParams}. */
  public Frame compress(Tensor tensor, long step, float scale, int members) {
    checkTensor(tensor);
    return packer().encode(tensor, new StepParams(step, scale, members, 0));
  }

  /** The maximum size of any rank's frame in that step. */
  public long maxFrameBytes(long step) {
    return ChunkedFramePacker.maxBytes(chunks, step);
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
    checkOutput(out);
    packer().decodeAndSum(frames, coefficients, out);
  }

  private ChunkedFramePacker packer() {
    spec.requireCompressor();
    if (packer == null) {
      packer = new ChunkedFramePacker(this, CodecFrameHeader.fingerprint(spec.text(), layout));
    }
    return packer;
  }

  /**
   * The sum of squares of the rank's own residual, without the owner residual. Costs one pass over
   * it.
   */
  public double residualSumOfSquares() {
    return feedback.sumOfSquares();
  }

  /**
   * A live view of one part's residual, or null if it has none. The caller may change it between
   * steps.
   */
  public @Nullable Tensor residualOf(String partName) {
    return feedback.residualOf(partName);
  }

  /** The codec of local updates, if this is one or has one for the parts without a rule. */
  public Optional<SparseDeltaCodec> sparseDeltaCodec() {
    return Optional.empty();
  }

  @Override
  public final void save(Path file) {
    CheckpointWriter out = new CheckpointWriter(CodecCheckpointHeader.KIND);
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
    try (CheckpointEntryReader in = CheckpointEntryReader.open(file, CodecCheckpointHeader.KIND)) {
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
  protected final void checkTensor(Tensor tensor) {
    requireOpen();
    PartView.requireLength(layout, tensor);
  }

  protected final void checkOutput(Tensor tensor) {
    checkTensor(tensor);
    SegmentedTensor.requireWritable(tensor);
  }

  private void requireOpen() {
    if (closed) {
      throw new IllegalStateException("the compressor is closed; make a new one");
    }
  }

  @Override
  public void close() {
    closed = true;
    chunks.clear();
    attempt = null;
    packer = null;
    feedback.reset();
    kernels.close();
  }
}
