package io.gradwire.internal.membership;

import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Function;
import java.util.stream.Collectors;

/**
 * Chooses which members {@link Succession} evicts, so that no lost link remains in the next view. Trusting the first report would let one member that cannot receive evict everyone else. So the policy repeatedly evicts the member with the most bad links.
 * <p>A report that a member is gone needs confirmation, from another member or from the coordinator's own connection to it. If the member keeps sending heartbeats to the coordinator, the report counts as one lost link.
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
   * Returns the ranks to evict. Members that are silent towards the coordinator go first, since they could not learn of the new view. Ties go first against a member that has just joined and may not have the group's state yet, then against one whose reports alone have evicted others, and then against the higher rank.
   * @param spared the rank that runs the coordinator and is not evicted for lost links, or -1
   */
  static Set<Integer> choose(List<Seat> members, int view, int spared, long nowNs) {
    Set<Integer> ranks = members.stream().map(Seat::rank).collect(Collectors.toSet());
    Set<Integer> evicted = new TreeSet<>();
    Set<Edge> lost = new HashSet<>();
    Set<Edge> bad = new HashSet<>();
    for (Seat seat : members) {
      listed(seat, view, Control.Links::lost)
          .forEach(rank -> lost.add(Edge.between(seat.rank(), rank)));
      listed(seat, view, Control.Links::shaky)
          .forEach(rank -> bad.add(Edge.between(seat.rank(), rank)));
      List<Seat> witnesses = reporters(members, view, Control.Links::gone, seat);
      if (witnesses.size() > 1 || (witnesses.size() == 1 && seat.isQuiet(nowNs))) {
        evicted.add(seat.rank());
      } else if (witnesses.size() == 1) {
        Seat witness = witnesses.get(0);
        boolean alive = seat.heardNs - witness.goneReportedNs >= seat.timeoutNs / 2;
        (alive ? lost : bad).add(Edge.between(witness.rank(), seat.rank()));
      }
    }
    bad.addAll(lost);
    Comparator<Seat> guilt =
        Comparator.<Seat, Boolean>comparing(seat -> seat.isQuiet(nowNs))
            .thenComparingLong(
                seat -> bad.stream().filter(edge -> edge.touches(seat.rank())).count())
            .thenComparing(seat -> seat.firstView == view)
            .thenComparingInt(seat -> seat.accusations)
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
      countAccusation(members, view, worst.get(), nowNs);
    }
  }

  /** Without this count, one member could have the others evicted one after another. */
  private static void countAccusation(List<Seat> members, int view, Seat evicted, long nowNs) {
    Set<Seat> accusers = new HashSet<>(reporters(members, view, Control.Links::gone, evicted));
    accusers.addAll(reporters(members, view, Control.Links::lost, evicted));
    if (accusers.size() == 1 && !evicted.isQuiet(nowNs)) {
      accusers.iterator().next().accusations++;
    }
  }

  /** Whether one of these members reports another as gone, and the report is not confirmed yet. */
  static boolean awaitsEvidence(List<Seat> members, int view) {
    return members.stream()
        .anyMatch(seat -> !reporters(members, view, Control.Links::gone, seat).isEmpty());
  }

  private static List<Seat> reporters(
      List<Seat> members, int view, Function<Control.Links, List<Integer>> list, Seat subject) {
    return members.stream()
        .filter(seat -> seat != subject && listed(seat, view, list).contains(subject.rank()))
        .toList();
  }

  private static List<Integer> listed(
      Seat reporter, int view, Function<Control.Links, List<Integer>> list) {
    Control.Links links = reporter.links;
    return links != null && links.view() == view ? list.apply(links) : List.of();
  }
}
