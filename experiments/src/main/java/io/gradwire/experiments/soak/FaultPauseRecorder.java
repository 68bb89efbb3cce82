package io.gradwire.experiments.soak;

import io.gradwire.experiments.invariants.ObservedRoundResult;
import io.gradwire.experiments.report.TimingStatistics;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/**
 * Measures how long the loss of a worker stalls the survivors: the longest gap between two rounds
 * on any of them, from the fault until each has finished a round without the lost worker.
 */
public final class FaultPauseRecorder {
  /** The pauses after one kind of fault. The times are NaN if there was none. */
  public record Summary(int count, double medianMs, double maxMs) {}

  private final Map<Integer, Long> lastReportNs = new HashMap<>();
  private final Map<SoakFault.Kind, List<Long>> pausesNs = new EnumMap<>(SoakFault.Kind.class);
  private final Set<Integer> waiting = new HashSet<>();
  private @Nullable SoakFault currentFault;
  private long longestNs;

  /**
   * Starts measuring a fault in a complete group. No other fault may occur until {@link #finish}.
   */
  public void startMeasuring(SoakFault fault) {
    currentFault = fault;
    longestNs = 0;
    waiting.addAll(lastReportNs.keySet());
    waiting.remove(fault.rank());
  }

  public void onReport(int rank, ObservedRoundResult report, long nowNs) {
    Long beforeNs = lastReportNs.put(rank, nowNs);
    if (currentFault != null && beforeNs != null && waiting.contains(rank)) {
      longestNs = Math.max(longestNs, nowNs - beforeNs);
      if (!report.members().contains(currentFault.rank())) {
        waiting.remove(rank);
      }
    }
  }

  /** Ends the measurement, once the group is complete again. */
  public void finish() {
    if (currentFault != null) {
      pausesNs.computeIfAbsent(currentFault.kind(), kind -> new ArrayList<>()).add(longestNs);
    }
    currentFault = null;
    waiting.clear();
  }

  public Summary summaryOf(SoakFault.Kind kind) {
    double[] ms =
        pausesNs.getOrDefault(kind, List.of()).stream()
            .mapToDouble(pauseNs -> (double) pauseNs / 1e6)
            .sorted()
            .toArray();
    return ms.length == 0
        ? new Summary(0, Double.NaN, Double.NaN)
        : new Summary(ms.length, TimingStatistics.median(ms), ms[ms.length - 1]);
  }
}
