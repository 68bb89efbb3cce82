package io.gradwire.internal.protocol;

import io.gradwire.internal.exchange.Call;
import io.gradwire.internal.exchange.Operation;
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

  void passed(Call door) {
    if (door.signature() != latest) {
      longestRuns.computeIfPresent(latest, (signature, longest) -> Math.max(longest, run));
      if (longestRuns.size() < MAX_REMEMBERED) {
        longestRuns.putIfAbsent(door.signature(), 0L);
      }
      before = latest;
      latest = door.signature();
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
  Signal.Knock knock(Call door) {
    boolean repeats = door.signature() == latest;
    return new Signal.Knock(
        door.signature(), repeats ? before : latest, repeats ? run : 0, door.title());
  }

  /** Whether the next call is the one that a guest asks for. */
  boolean isAt(Operation next, Signal.Knock guest) {
    if (guest.door() != next.door().signature()) {
      return false;
    }
    Signal.Knock own = knock(next.door());
    boolean samePlace =
        guest.repeats() == own.repeats() && (guest.after() == 0 || guest.after() == own.after());
    // A reducer is known by its name, and a run that is longer than any before may be the main
    // loop.
    return samePlace
        || next.subject() != null
        || own.repeats() >= longestRuns.getOrDefault(own.door(), 0L);
  }
}
