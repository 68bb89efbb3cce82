package io.gradwire.compress.internal.kernel;

import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.Span;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The passes that codecs and exchanges are made of. Neither the form nor the number of threads
 * changes a bit of any result, but for the two products that cuBLAS may compute and the payload of
 * a NaN that is encoded. One thread at a time may call.
 */
public interface Kernels extends AutoCloseable {
  /** The elements whose squares {@link #sumOfSquares} adds first, one after the other. */
  int SQUARE_GROUP = 8;

  /**
   * It then adds the groups in a tile, the tiles in a block of so many elements, and the blocks.
   */
  int SQUARE_BLOCK = 1 << 19;

  /** Allocates fp32 zeros where these kernels work. On a device they last until {@link #close}. */
  Tensor allocate(long length);

  /** Makes what is allocated from now on lie on this tensor's device, if it has one. */
  default void follow(Tensor tensor) {}

  /** Returns what {@link #allocate} made, or a copy if the work has since moved to a device. */
  default Tensor adopt(Tensor own) {
    return own;
  }

  /**
   * Returns scratch that {@link #allocate} made, or new scratch with some to spare if it is short.
   */
  default Tensor atLeast(long length, long spare, Tensor scratch) {
    return scratch.length() < length ? allocate(length + spare) : adopt(scratch);
  }

  /** The largest magnitude, which is not finite if any element is not. */
  float maxMagnitude(Tensor x);

  double sumOfSquares(Tensor x);

  /** The CRC-32C of the elements as little-endian fp32. */
  long crc32c(Tensor x);

  /**
   * Adds a gradient to the residual {@code v}, through the momentum {@code u} if there is one, and
   * in the same pass does what {@link #select} does.
   */
  void accumulateAndSelect(
      Tensor gradient,
      Recurrence recurrence,
      @Nullable Tensor u,
      Tensor v,
      int k,
      float floor,
      Selection out);

  /**
   * Finds the {@code k} largest magnitudes above {@code floor}, or all of them if there are fewer.
   * Ties go to the lowest index. The time is linear on any finite input.
   */
  void select(Tensor v, int k, float floor, Selection out);

  /**
   * Takes what was sent out of {@code v}, and zeroes {@code u} at the same indexes. Both come from
   * {@link #allocate}. Returns the largest magnitude that v still has at those indexes.
   */
  float subtractAndMask(Selection sent, Tensor v, @Nullable Tensor u);

  /** Overwrites {@code out} with the weighted sum of sparse terms, added in their order. */
  void sumSparse(List<Selection> terms, Weights weights, Tensor out);

  /** Overwrites {@code out}, which may be a term, with the weighted sum in the terms' order. */
  void sum(List<Tensor> terms, Weights weights, Tensor out);

  /** Adds a gradient to {@code v} as {@link #accumulateAndSelect} does, and selects nothing. */
  void accumulate(Tensor gradient, Recurrence recurrence, @Nullable Tensor u, Tensor v);

  /**
   * Takes a worker's progress, and puts its weights back near the shared ones. All but {@code own}
   * are fp32, and no residual counts as zeros. Only finite input has the same bits in every form.
   *
   * <pre>
   * change = last - own
   * residual = decay * residual
   * own = shared - keep * (residual + change)
   * last = own, as its type rounds it
   * </pre>
   */
  void rebase(
      Tensor own,
      Tensor last,
      Tensor shared,
      @Nullable Tensor residual,
      float decay,
      float keep,
      Tensor change);

  /** Overwrites {@code out}, which may be a term, with the largest or smallest of the terms. */
  void extreme(List<Tensor> terms, boolean largest, Tensor out);

  /** {@code left = M·right}. */
  void multiply(Matrix m, float[] right, float[] left);

  /** {@code right = Mᵀ·left}. */
  void multiplyTransposed(Matrix m, float[] left, float[] right);

  /** {@code M = left·rightᵀ}, or {@code M -= left·rightᵀ}. */
  void outerProduct(float[] left, float[] right, boolean subtract, Matrix m);

  /** Copies a share of a range into a tensor of the share's length. */
  void gather(Tensor range, Stripes stripes, Tensor share);

  /** Overwrites a share of a range, and leaves the rest alone. */
  void scatter(Tensor share, Stripes stripes, Tensor range);

  /** Brings magnitudes down to a limit, and makes NaN zero. */
  void saturate(Tensor x, float limit);

  /**
   * Encodes {@code scale} times {@code x}, plus the residual if there is one, and leaves in the
   * residual what that dropped. What a 16-bit format cannot hold stays in the residual, and without
   * one it becomes infinite.
   *
   * @param seed of the {@link SplitMix} stream for stochastic rounding
   * @param out has {@link Quantizer#bytes} for the length of x
   */
  void quantize(
      Tensor x, float scale, @Nullable Tensor residual, Quantizer quantizer, long seed, Span out);

  /**
   * Overwrites {@code out} with the weighted sum of quantized runs of its length, in their order.
   */
  void sumQuantized(List<Span> terms, Quantizer quantizer, Weights weights, Tensor out);

  /** Whether a quantized run is one that finite elements can make. */
  boolean isFinite(Span run, Quantizer quantizer, long length);

  /**
   * Encodes {@code x - base}, or x if there is no base, and does to the base what {@link
   * #decodeDelta} does when it adds.
   *
   * @param out has {@link DeltaCode#bytes} for the length of x
   */
  void encodeDelta(Tensor x, @Nullable Tensor base, DeltaCode code, Span out);

  /**
   * Adds a run of its length to {@code out}, or overwrites that with it. A finite result stops at
   * the largest value of a 16-bit type. Any bytes are a run.
   */
  void decodeDelta(Span run, DeltaCode code, boolean adds, Tensor out);

  void copy(Tensor from, Tensor to);

  void clear(Tensor x);

  @Override
  void close();
}
