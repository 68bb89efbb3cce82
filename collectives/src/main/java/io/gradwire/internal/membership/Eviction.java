package io.gradwire.internal.membership;

import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;

/**
 * Chooses whom to evict so that no lost link is left. Trusting the first accuser would let one deaf
 * member evict everyone, so this takes the member on the most bad links, again and again.
 */
final class Eviction {
  private record Edge(int low, int high) {
    static Edge between(int a, int b) {
      return new Edge(Math.min(a, b), Math.max(a, b));
    }

    boolean touches(int rank) {
      return low == rank || high == rank;
    }
  }

  private Eviction() {}

  /**
   * Returns the ranks to evict. Those that the coordinator cannot hear go first, since they could
   * not learn of the new view. Among equals it takes one that has only just entered, and so may not
   * hold the group's state yet, and then the higher rank.
   *
   * @param spared the rank that holds the coordinator, or -1
   */
  static Set<Integer> choose(List<Seat> members, int view, int spared, long nowNs) {
    Set<Integer> ranks = members.stream().map(Seat::rank).collect(Collectors.toSet());
    Set<Integer> evicted = new TreeSet<>();
    Set<Edge> lost = new HashSet<>();
    Set<Edge> bad = new HashSet<>();
    for (Seat seat : members) {
      Control.Links links = seat.links;
      if (links != null && links.view() == view) {
        evicted.addAll(links.gone());
        links.lost().forEach(rank -> lost.add(Edge.between(seat.rank(), rank)));
        links.shaky().forEach(rank -> bad.add(Edge.between(seat.rank(), rank)));
      }
    }
    bad.addAll(lost);
    Comparator<Seat> guilt =
        Comparator.<Seat, Boolean>comparing(seat -> seat.isQuiet(nowNs))
            .thenComparingLong(
                seat -> bad.stream().filter(edge -> edge.touches(seat.rank())).count())
            .thenComparing(seat -> seat.firstView == view)
            .thenComparingInt(Seat::rank);
    while (true) {
      ranks.removeAll(evicted);
      bad.removeIf(
          edge -> edge.low == edge.high || !ranks.contains(edge.low) || !ranks.contains(edge.high));
      lost.retainAll(bad);
      Optional<Seat> worst =
          members.stream()
              .filter(
                  seat ->
                      seat.rank() != spared
                          && lost.stream().anyMatch(edge -> edge.touches(seat.rank())))
              .max(guilt);
      if (worst.isEmpty()) {
        return evicted;
      }
      evicted.add(worst.get().rank());
    }
  }
}
