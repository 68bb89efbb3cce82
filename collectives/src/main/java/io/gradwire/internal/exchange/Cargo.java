package io.gradwire.internal.exchange;

import io.gradwire.MismatchException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.util.List;

/** What a {@link RoutedExchange} moves: a call's pieces, and the arithmetic on them. */
public interface Cargo {
  /** The encoded terms of {@code count} contributors, whose shares add up to {@code share}. */
  record Term(Frame frame, double share, int count) {}

  /** What becomes of the pieces where a round may have to be redone. */
  enum Outcome {
    /** All members get the same, so one can pass it on to another. */
    SHARED,
    /** The same, but the caller's memory stays as it is until the round has taken effect. */
    SHARED_AT_THE_END,
    /** Each gets its own, so none finishes before all have said that they hold theirs. */
    PRIVATE
  }

  Outcome outcome();

  /** The pieces that this member handles, in the order in which to encode them. */
  List<Route> routes(Seating seating);

  /** The most bytes in a term or a merged sum. */
  long maxBytes(long piece);

  /** Writes this member's term: once in a round, or in each attempt if it comes after another. */
  void encode(long piece, PagedFrame out);

  /** Makes one term of several. */
  default void merge(long piece, List<Term> terms, PagedFrame out) {
    throw new IllegalStateException("these pieces have one source, and are never merged");
  }

  /** Is told what each member brings, before any piece is delivered. */
  default void agreed(List<Offer> offers) {}

  /** Writes a piece of the result to the caller's memory. Without contributors there is no term. */
  void deliver(long piece, List<Term> terms);

  /** Whether members tell each other lengths that the call's signature cannot hold. */
  default boolean hasClaims() {
    return false;
  }

  /** How many elements one member has for another, and how many it expects from it. */
  record Claim(long has, long expects) {}

  default Claim claimFor(int rank) {
    return new Claim(0, 0);
  }

  /** Throws a {@link MismatchException} unless a rank's claim mirrors this member's. */
  default void checkClaim(int rank, Claim theirs) {}
}
