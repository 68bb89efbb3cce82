package io.gradwire.compress.internal.codec;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.NonFiniteException;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.Weights;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A reducer's step, cut into pieces that are encoded, sent, summed and decoded apart from each
 * other. The cut depends on the spec, the layout and the world size alone. Together the pieces
 * cover the layout, frozen parts aside.
 *
 * <p>A step is {@link #begin} and one {@link #encode} of each piece, on a rank that contributes;
 * then on every rank one or more attempts, each {@link #attempt} with some {@link #merge} and
 * {@link #decodeAndSum} calls; and then {@link #commit}. The calls for different pieces interleave
 * in any order, which changes no bit. A joiner that catches up only decodes, in the pieces' order.
 */
public interface Pieces {
  /**
   * One rank's part in a step.
   *
   * @param step the group's count of steps, which sets the warm-up's density
   * @param scale multiplies the gradient, statistics aside; 1 unless the codec carries over
   * @param members how many ranks share the clipping limit
   * @param rank makes stochastic rounding differ between ranks
   */
  record Turn(long step, float scale, int members, int rank) {}

  int count();

  /** Whether a piece holds statistics, which take a plain mean. None holds gradients as well. */
  boolean isStatistic(int piece);

  Routing routing(int piece);

  /**
   * An earlier piece that must have been decoded in this attempt before this one is encoded or
   * decoded, or -1. Such a piece is encoded again in each attempt.
   */
  int after(int piece);

  /** The most bytes in a term or a merged sum of this piece, from any rank. */
  long maxBytes(int piece, long step);

  /** About how many bytes one rank's terms have together. The same on every rank. */
  long usualBytes(long step, DataType type);

  /** Whether {@link #begin} makes one frame of the whole step, which may travel in their place. */
  boolean isFramed();

  /**
   * Takes a gradient. Each piece's elements stay as they are until that piece has been encoded.
   *
   * @return the whole frame if {@link #isFramed}, and otherwise null
   * @throws NonFiniteException if it holds NaN or infinity, or could overflow the state; nothing
   *     has changed then
   */
  @Nullable Frame begin(Tensor gradient, Turn turn);

  /** Writes this rank's term, and keeps what that drops in the residual. */
  void encode(int piece, PagedFrame out);

  /**
   * Starts an attempt at a step with a result of this type, and forgets an earlier one's merges.
   */
  void attempt(long step, int rank, DataType type);

  /**
   * Encodes the weighted sum of terms, which may be merged sums themselves, plus what earlier
   * merges of this piece dropped. What this one drops is tentative until {@link #commit}.
   *
   * @param worth how many times this rank's own term the sum counts in the result. What merges drop
   *     is kept multiplied by it, and so in the units of the rank's residual.
   * @throws CorruptTermException saying which term is bad
   */
  void merge(int piece, List<? extends Frame> terms, Weights weights, float worth, PagedFrame out);

  /**
   * Overwrites this piece's elements of a tensor of the whole layout with the weighted sum of terms
   * or merged sums. There is at least one.
   *
   * @throws CorruptTermException saying which term is bad
   */
  void decodeAndSum(int piece, List<? extends Frame> terms, Weights weights, Tensor out);

  /**
   * The last attempt has taken effect. What earlier merges dropped of the pieces that it did not
   * merge here moves to the residual.
   */
  void commit();
}
