package io.gradwire.compress.internal.codec;

import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.List;

/**
 * A piece of a {@link StatefulCodec}'s step that is encoded, sent, summed and decoded on its own.
 * Calls for different chunks may interleave in any order without changing the result.
 */
public interface CodecChunk {
  /** Whether it holds statistics, which get an unweighted mean. It then holds nothing else. */
  default boolean isStatistic() {
    return false;
  }

  /**
   * Whether an attempt must decode the previous chunk before it encodes or decodes this one. Such a
   * chunk is encoded again in each attempt.
   */
  default boolean needsPrevious() {
    return false;
  }

  /** The maximum encoded size, as an addend or a merged sum from any rank. */
  long maxBytes(long step);

  /** Encodes this rank's addend, and keeps the encoding error in the residual. */
  void encode(PagedFrame out);

  /**
   * Encodes the weighted sum of the addends plus the owner residual. The addends may be merged sums
   * themselves. The new encoding error is tentative until {@link StatefulCodec#commit}.
   *
   * @param mergeWeight the weight of this sum in the result, relative to this rank's own addend.
   *     The error is stored multiplied by it, which puts it in the units of the rank's residual.
   * @throws CorruptAddendException saying which addend is corrupt
   */
  void merge(
      List<? extends Frame> addends,
      SumCoefficients coefficients,
      float mergeWeight,
      PagedFrame out);

  /**
   * Overwrites this chunk's elements in the attempt's result with the weighted sum of one or more
   * addends or merged sums.
   *
   * @throws CorruptAddendException saying which addend is corrupt
   */
  void decodeAndSum(List<? extends Frame> addends, SumCoefficients coefficients);
}
