package io.gradwire.cli.launch;

import io.gradwire.internal.membership.MemberInfo;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * Counts, for each rank, how many different incarnations have appeared in a view. A {@link
 * JobCoordinator} uses it to detect that a restarted worker has joined. Thread-safe.
 */
final class AdmissionCounter {
  private final Map<Integer, Long> latestIncarnations = new HashMap<>();
  private final Map<Integer, Integer> counts = new HashMap<>();

  synchronized void record(List<MemberInfo> members) {
    for (MemberInfo member : members) {
      Long before = latestIncarnations.put(member.rank(), member.incarnation());
      if (before == null || before != member.incarnation()) {
        counts.merge(member.rank(), 1, Integer::sum);
      }
    }
  }

  synchronized int countOf(int rank) {
    return counts.getOrDefault(rank, 0);
  }

  synchronized boolean isEmpty() {
    return counts.isEmpty();
  }
}
