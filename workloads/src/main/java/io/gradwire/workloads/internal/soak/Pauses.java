package io.gradwire.workloads.internal.soak;

import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/** Measures how long the loss of a worker stalls the survivors: the longest gap between two rounds on any of them, from the fault until each has finished a round without the lost worker. */
public final class Pauses {
  /** The pauses after one kind of fault. The times are NaN if there was none. */
  public record Summary(int count, double medianMs, double maxMs) {}

  private final Map<Integer, Long> heardNs = new HashMap<>();
  private final Map<Fault.Kind, List<Long>> pausesNs = new EnumMap<>(Fault.Kind.class);
  private final Set<Integer> waiting = new HashSet<>();
  private @Nullable Fault watched;
  private long longestNs;

  /** Starts measuring a fault in a complete group. No other fault may occur until {@link #finish}. */
  public void watch(Fault fault) {
    watched = fault;
    longestNs = 0;
    waiting.addAll(heardNs.keySet());
    waiting.remove(fault.rank());
  }

  public void heard(int rank, Testimony testimony, long nowNs) {
    Long beforeNs = heardNs.put(rank, nowNs);
    if (watched != null && beforeNs != null && waiting.contains(rank)) {
      longestNs = Math.max(longestNs, nowNs - beforeNs);
      if (!testimony.members().contains(watched.rank())) {
        waiting.remove(rank);
      }
    }
  }

  /** Ends the measurement, once the group is complete again. */
  public void finish() {
    if (watched != null) {
      pausesNs.computeIfAbsent(watched.kind(), kind -> new ArrayList<>()).add(longestNs);
    }
    watched = null;
    waiting.clear();
  }

  public Summary after(Fault.Kind kind) {
    double[] ms =
        pausesNs.getOrDefault(kind, List.of()).stream()
            .mapToDouble(pauseNs -> (double) pauseNs / 1e6)
            .sorted()
            .toArray();
    int count = ms.length;
    return count == 0
        ? new Summary(0, Double.NaN, Double.NaN)
        : new Summary(count, (ms[(count - 1) / 2] + ms[count / 2]) / 2, ms[count - 1]);
  }
}
