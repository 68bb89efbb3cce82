package io.gradwire.internal.membership;

import io.gradwire.internal.membership.CoordinatorMessage.LinkReport;
import java.util.Comparator;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Function;
import java.util.stream.Collectors;

/**
 * Chooses which members {@link ViewSequencer} evicts, so that no lost link remains in the next
 * view. Trusting the first report would let one member that cannot receive evict everyone else. So
 * the policy repeatedly evicts the member with the most bad links.
 *
 * <p>A report that a member is gone needs confirmation, from another member or from the
 * coordinator's own connection to it. If the member keeps sending heartbeats to the coordinator,
 * the report counts as one lost link.
 */
final class EvictionPolicy {
  private record Edge(int low, int high) {
    static Edge between(int a, int b) {
      return new Edge(Math.min(a, b), Math.max(a, b));
    }

    boolean touches(int rank) {
      return low == rank || high == rank;
    }
  }

  private EvictionPolicy() {}

  /**
   * Returns the ranks to evict. Members that are silent towards the coordinator go first, since
   * they could not learn of the new view. Ties go first against a member that has just joined and
   * may not have the group's state yet, then against one whose reports alone have evicted others,
   * and then against the higher rank.
   *
   * @param coordinatorRank the rank that runs the coordinator and is not evicted for lost links, or
   *     -1
   */
  static Set<Integer> choose(
      List<MemberRecord> members, int view, int coordinatorRank, long nowNs) {
    Set<Integer> ranks = members.stream().map(MemberRecord::rank).collect(Collectors.toSet());
    Set<Integer> evicted = new TreeSet<>();
    Set<Edge> lost = new HashSet<>();
    Set<Edge> bad = new HashSet<>();
    for (MemberRecord record : members) {
      reportedRanks(record, view, LinkReport::lost)
          .forEach(rank -> lost.add(Edge.between(record.rank(), rank)));
      reportedRanks(record, view, LinkReport::unstable)
          .forEach(rank -> bad.add(Edge.between(record.rank(), rank)));
      List<MemberRecord> goneReporters = reporters(members, view, LinkReport::gone, record);
      if (goneReporters.size() > 1 || (goneReporters.size() == 1 && record.isSilent(nowNs))) {
        evicted.add(record.rank());
      } else if (goneReporters.size() == 1) {
        MemberRecord reporter = goneReporters.get(0);
        boolean alive = record.lastSeenNs - reporter.goneReportedNs >= record.timeoutNs / 2;
        (alive ? lost : bad).add(Edge.between(reporter.rank(), record.rank()));
      }
    }
    bad.addAll(lost);
    Comparator<MemberRecord> evictionOrder =
        Comparator.<MemberRecord, Boolean>comparing(record -> record.isSilent(nowNs))
            .thenComparingLong(
                record -> bad.stream().filter(edge -> edge.touches(record.rank())).count())
            .thenComparing(record -> record.firstView == view)
            .thenComparingInt(record -> record.evictionsCaused)
            .thenComparingInt(MemberRecord::rank);
    while (true) {
      ranks.removeAll(evicted);
      bad.removeIf(
          edge -> edge.low == edge.high || !ranks.contains(edge.low) || !ranks.contains(edge.high));
      lost.retainAll(bad);
      Optional<MemberRecord> worst =
          members.stream()
              .filter(
                  record ->
                      record.rank() != coordinatorRank
                          && lost.stream().anyMatch(edge -> edge.touches(record.rank())))
              .max(evictionOrder);
      if (worst.isEmpty()) {
        return evicted;
      }
      evicted.add(worst.get().rank());
      countAccusation(members, view, worst.get(), nowNs);
    }
  }

  /** Without this count, one member could have the others evicted one after another. */
  private static void countAccusation(
      List<MemberRecord> members, int view, MemberRecord evicted, long nowNs) {
    Set<MemberRecord> accusers = new HashSet<>(reporters(members, view, LinkReport::gone, evicted));
    accusers.addAll(reporters(members, view, LinkReport::lost, evicted));
    if (accusers.size() == 1 && !evicted.isSilent(nowNs)) {
      accusers.iterator().next().evictionsCaused++;
    }
  }

  /** Whether one of these members reports another as gone, and the report is not confirmed yet. */
  static boolean awaitsEvidence(List<MemberRecord> members, int view) {
    return members.stream()
        .anyMatch(record -> !reporters(members, view, LinkReport::gone, record).isEmpty());
  }

  private static List<MemberRecord> reporters(
      List<MemberRecord> members,
      int view,
      Function<LinkReport, List<Integer>> list,
      MemberRecord subject) {
    return members.stream()
        .filter(
            record ->
                record != subject && reportedRanks(record, view, list).contains(subject.rank()))
        .toList();
  }

  private static List<Integer> reportedRanks(
      MemberRecord reporter, int view, Function<LinkReport, List<Integer>> list) {
    LinkReport linkReport = reporter.linkReport;
    return linkReport != null && linkReport.view() == view ? list.apply(linkReport) : List.of();
  }
}
