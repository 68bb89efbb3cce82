package io.gradwire.internal.protocol;

import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.PreparedRound;
import java.util.HashMap;
import java.util.Map;

/**
 * Where a worker is in its program, as far as its calls show. A step may make two calls that look
 * alike, such as the means of a loss and of an accuracy, and a joiner must enter at its own. So a
 * place is a call, the last different one before it, and how often it has been repeated since.
 */
final class Trail {
  private static final int MAX_REMEMBERED = 1024;

  /** For each call so far, its longest run that another call has ended. */
  private final Map<Long, Long> longestRuns = new HashMap<>();

  private long before;
  private long latest;
  private long run;

  void passed(CallSignature joinPoint) {
    if (joinPoint.hash() != latest) {
      longestRuns.computeIfPresent(latest, (signature, longest) -> Math.max(longest, run));
      if (longestRuns.size() < MAX_REMEMBERED) {
        longestRuns.putIfAbsent(joinPoint.hash(), 0L);
      }
      before = latest;
      latest = joinPoint.hash();
      run = 0;
    }
    run++;
  }

  boolean hasPassed(long signature) {
    return longestRuns.containsKey(signature);
  }

  /**
   * Asks for the place of the next call. A worker that has made none follows call 0, which stands
   * for any.
   */
  PeerMessage.JoinRequest joinRequest(CallSignature joinPoint) {
    boolean repeats = joinPoint.hash() == latest;
    return new PeerMessage.JoinRequest(
        joinPoint.hash(), repeats ? before : latest, repeats ? run : 0, joinPoint.title());
  }

  /** Whether the next call is the one that a guest asks for. */
  boolean isAt(PreparedRound next, PeerMessage.JoinRequest joiner) {
    if (joiner.joinPoint() != next.joinPoint().hash()) {
      return false;
    }
    PeerMessage.JoinRequest own = joinRequest(next.joinPoint());
    boolean samePlace =
        joiner.repeats() == own.repeats() && (joiner.after() == 0 || joiner.after() == own.after());
    // A reducer is known by its name, and a run that is longer than any before may be the main
    // loop.
    return samePlace
        || next.reducerName() != null
        || own.repeats() >= longestRuns.getOrDefault(own.joinPoint(), 0L);
  }
}
