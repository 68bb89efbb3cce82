package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * One step of a reducer, split into chunks that are encoded, sent, summed and decoded
 * independently. The split depends only on the spec, the layout and the world size. Together the
 * chunks cover all parts that are not frozen.
 *
 * <p>A rank that contributes a gradient calls {@link #begin}, and {@link #encode} once per chunk.
 * Every rank then makes one or more attempts, each a {@link #beginAttempt} followed by calls of
 * {@link #merge} and {@link #decodeAndSum}, and finally calls {@link #commit}. Calls for different
 * chunks may interleave in any order without changing the result. A joiner that is catching up only
 * decodes, in chunk order.
 */
public interface ChunkedStep {
  /**
   * The parameters of one rank's step.
   *
   * @param step the group's step count, which sets the density during warm-up
   * @param scale multiplies the gradient, but not the statistics; 1 unless the codec keeps a
   *     residual
   * @param members how many ranks share the clipping limit
   * @param rank makes stochastic rounding differ between ranks
   */
  record StepParams(long step, float scale, int members, int rank) {}

  int chunkCount();

  /**
   * Whether a chunk holds statistics, which get an unweighted mean. No chunk mixes statistics and
   * gradients.
   */
  default boolean isStatistic(int chunk) {
    return false;
  }

  ExchangeMode routing(int chunk);

  /**
   * The earlier chunk that this attempt must decode before it encodes or decodes this one, or -1 if
   * there is none. A chunk with a prerequisite is encoded again in each attempt.
   */
  default int prerequisite(int chunk) {
    return -1;
  }

  /** The maximum encoded size of this chunk, as an addend or a merged sum from any rank. */
  long maxBytes(int chunk, long step);

  /** The approximate total size of one rank's encoded chunks. It is the same on every rank. */
  default long estimatedBytes(long step, DataType type) {
    return IntStream.range(0, chunkCount()).mapToLong(chunk -> maxBytes(chunk, step)).sum();
  }

  /**
   * Whether {@link #begin} returns one frame for the whole step, which may be sent instead of the
   * chunks.
   */
  default boolean hasWholeFrame() {
    return false;
  }

  /**
   * Starts a step with a gradient. The caller must not change a chunk's elements until that chunk
   * has been encoded.
   *
   * @return the whole frame if {@link #hasWholeFrame}, and otherwise null
   * @throws NonFiniteException if the gradient holds NaN or infinity, or could overflow the state;
   *     nothing has changed then
   */
  @Nullable Frame begin(Tensor gradient, StepParams params);

  /** Encodes this rank's addend for a chunk, and keeps the encoding error in the residual. */
  void encode(int chunk, PagedFrame out);

  /**
   * Starts an attempt at a step whose result has this type, and discards the merges of any earlier
   * attempt.
   */
  void beginAttempt(long step, int rank, DataType type);

  /**
   * Encodes the weighted sum of the addends plus the chunk's owner residual. The addends may be
   * merged sums themselves. The new encoding error is tentative until {@link #commit}.
   *
   * @param mergeWeight the weight of this sum in the result, relative to this rank's own addend.
   *     The error is stored multiplied by it, which puts it in the units of the rank's residual.
   * @throws CorruptAddendException saying which addend is corrupt
   */
  void merge(
      int chunk,
      List<? extends Frame> addends,
      SumCoefficients coefficients,
      float mergeWeight,
      PagedFrame out);

  /**
   * Overwrites this chunk's elements in {@code out}, which covers the whole layout, with the
   * weighted sum of one or more addends or merged sums.
   *
   * @throws CorruptAddendException saying which addend is corrupt
   */
  void decodeAndSum(
      int chunk, List<? extends Frame> addends, SumCoefficients coefficients, Tensor out);

  /**
   * Commits the last attempt. The owner residual of chunks that this rank did not merge in that
   * attempt moves to its own residual.
   */
  void commit();
}
