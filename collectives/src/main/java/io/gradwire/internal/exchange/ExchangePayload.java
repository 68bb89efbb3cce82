package io.gradwire.internal.exchange;

import io.gradwire.MismatchException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.kernel.SumCoefficients;
import java.util.List;

/**
 * The data that a {@link RoutedChunkExchange} moves for one call: its chunks, and how to encode,
 * merge and decode them.
 */
public interface ExchangePayload {
  /**
   * One encoded input of a sum. It combines the data of {@code contributors} members, whose
   * effective weights add up to {@code effectiveWeight}.
   */
  record Addend(Frame frame, double effectiveWeight, int contributors) {
    public static double totalWeight(List<Addend> addends) {
      double total = 0;
      for (Addend addend : addends) {
        total += addend.effectiveWeight();
      }
      return total;
    }

    public static int contributorCount(List<Addend> addends) {
      return addends.stream().mapToInt(Addend::contributors).sum();
    }

    /**
     * Returns the coefficients for addends that are each already the mean of their contributors.
     */
    public static SumCoefficients meanCoefficients(List<Addend> addends, double divisor) {
      return SumCoefficients.mean(
          addends.stream().mapToDouble(Addend::effectiveWeight).toArray(), divisor);
    }

    public static List<Frame> frames(List<Addend> addends) {
      return addends.stream().map(Addend::frame).toList();
    }
  }

  /** Who gets the result, which decides how an elastic group recovers an interrupted round. */
  enum ResultSharing {
    /** All members get the same result, so one can forward it to another. */
    SHARED,
    /**
     * Like {@link #SHARED}, but the caller's memory is not written until the round has taken
     * effect.
     */
    SHARED_DEFERRED,
    /** Each member gets its own result, so none finishes until all have acknowledged theirs. */
    PER_MEMBER
  }

  ResultSharing resultSharing();

  /**
   * Returns the routes of the chunks that this member handles, in the order in which to encode
   * them.
   */
  List<ChunkRoute> routes(GroupTopology topology);

  /** Returns the largest possible size of an addend or a merged sum of this chunk. */
  long maxBytes(long chunk);

  /**
   * Encodes this member's addend. It is called once per round, or once per attempt if the chunk
   * depends on another one.
   */
  void encode(long chunk, PagedFrame out);

  /** Merges several addends into one. */
  default void merge(long chunk, List<Addend> addends, PagedFrame out) {
    throw new IllegalStateException("these chunks have one source, and are never merged");
  }

  /** Receives every member's contribution, before any chunk is delivered. */
  default void onAllOpened(List<RoundContributionMetadata> contributions) {}

  /**
   * Writes a chunk of the result to the caller's memory. The list is empty if nobody contributed.
   */
  void deliver(long chunk, List<Addend> addends);

  /**
   * Whether pairs of members compare lengths that only they know, and that the signature therefore
   * cannot cover.
   */
  default boolean checksLengths() {
    return false;
  }

  /** How many elements one member sends to another, and how many it expects from it. */
  record PairLengths(long sends, long expects) {}

  default PairLengths lengthsFor(int rank) {
    return new PairLengths(0, 0);
  }

  /** Throws a {@link MismatchException} unless a rank's lengths mirror this member's. */
  default void checkLengths(int rank, PairLengths theirs) {}
}
