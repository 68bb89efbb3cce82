package io.gradwire.internal.protocol;

import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;

/**
 * What a worker knows about the collective calls that come between a send and its receive. Members
 * tell each other and every joiner, so this outlasts both ends of a lane.
 */
final class Straddles {
  /** The tensors from one rank to another. */
  record Way(int from, int to) {
    /** A call has come between the halves of a pair. */
    Fact straddles(long joinPoint) {
      return new Fact(this, joinPoint, true);
    }

    /** A call has come after the whole of one pair, and before the whole of the next. */
    Fact clears(long joinPoint) {
      return new Fact(this, joinPoint, false);
    }
  }

  /** Something that has happened on a way, at a call with this door. */
  record Fact(Way way, long joinPoint, boolean straddled) {}

  /** Of either kind, so that all fit one message. */
  private static final int MAX_FACTS = 4096;

  /** Stands for the straddles that there was no room for, and so for every possible one. */
  private static final Fact OVERFLOW = new Way(-1, -1).straddles(0);

  private final Set<Fact> straddled = new LinkedHashSet<>();
  private final Set<Fact> cleared = new LinkedHashSet<>();

  /** The doors and the ways that occur in {@link #straddled}. */
  private final Set<Long> joinPoints = new HashSet<>();

  private final Set<Way> ways = new HashSet<>();

  /** Returns whether that has changed anything. */
  boolean add(Fact fact) {
    if (!fact.straddled) {
      return cleared.size() < MAX_FACTS && cleared.add(fact);
    }
    if (straddled.size() >= MAX_FACTS) {
      return !straddled.contains(fact) && straddled.add(OVERFLOW);
    }
    joinPoints.add(fact.joinPoint);
    ways.add(fact.way);
    return straddled.add(fact);
  }

  List<Fact> all() {
    return Stream.concat(straddled.stream(), cleared.stream()).toList();
  }

  /**
   * Whether a way has straddled a call. Until it has been seen to clear the call, it is enough that
   * another way has straddled that, or this way another.
   */
  boolean suspects(Way way, long joinPoint) {
    return straddled.contains(way.straddles(joinPoint))
        || straddled.contains(OVERFLOW)
        || ((joinPoints.contains(joinPoint) || ways.contains(way))
            && !cleared.contains(way.clears(joinPoint)));
  }
}
