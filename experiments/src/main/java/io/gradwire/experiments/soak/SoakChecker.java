package io.gradwire.experiments.soak;

import io.gradwire.experiments.invariants.ObservedRoundResult;
import io.gradwire.experiments.invariants.RoundChecker;
import io.gradwire.experiments.invariants.RoundChecker.BrokenPromise;
import java.time.Duration;
import java.util.ArrayList;
import java.util.EnumMap;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/**
 * Collects a soak test's findings: those of the {@link RoundChecker}, workers that hang, and
 * processes that fail. It has no clock or thread of its own.
 */
final class SoakChecker {
  private static final int MAX_FINDINGS = 20;

  /**
   * The totals of a soak test.
   *
   * @param results the number of results checked: one for each worker and round
   * @param differing results that differ from another member's, or whose round is out of sequence
   * @param stale contributed gradients that were computed from different weights than another
   *     contributor's
   * @param failures processes that exited without an injected fault
   * @param findings descriptions of the first few violations
   */
  record CheckResult(
      long rounds,
      long results,
      long rejoins,
      long wrong,
      long differing,
      long stale,
      long hangs,
      long failures,
      List<String> findings) {
    boolean passed() {
      return findings.isEmpty();
    }
  }

  private final Duration hangTimeout;
  private final RoundChecker roundChecker = new RoundChecker(this::recordViolation);
  private final Map<Integer, RoundChecker.WorkerHistory> workers = new HashMap<>();
  private final Map<Integer, Long> lastReportNs = new TreeMap<>();
  private final Map<BrokenPromise, Long> violations = new EnumMap<>(BrokenPromise.class);
  private final List<String> findings = new ArrayList<>();
  private long results;
  private long rejoins;
  private long hangs;
  private long failures;

  /** A member or joiner that finishes no round within {@code hangTimeout} counts as hung. */
  SoakChecker(Duration hangTimeout) {
    this.hangTimeout = hangTimeout;
  }

  /** Records a new process for the rank. */
  void onStart(int rank, long nowNs) {
    workers.remove(rank);
    lastReportNs.put(rank, nowNs);
  }

  private RoundChecker.WorkerHistory worker(int rank) {
    return workers.computeIfAbsent(rank, roundChecker::newWorker);
  }

  void onReport(int rank, ObservedRoundResult report, long nowNs) {
    results++;
    rejoins += report.joined() ? 1 : 0;
    worker(rank).onRound(report);
    lastReportNs.put(rank, nowNs);
  }

  /** Records that the worker has left cleanly, which confirms its last result. */
  void onLeave(int rank) {
    worker(rank).confirmLastRound();
  }

  private void recordViolation(BrokenPromise promise, String description) {
    violations.merge(promise, 1L, Long::sum);
    addFinding(description);
  }

  /** Records that a process has exited or misbehaved, and no injected fault explains it. */
  void recordFailure(String description) {
    failures++;
    addFinding(description);
  }

  void checkForHangs(long nowNs) {
    List<Integer> stuck =
        lastReportNs.entrySet().stream()
            .filter(last -> nowNs - last.getValue() >= hangTimeout.toNanos())
            .map(Map.Entry::getKey)
            .toList();
    if (!stuck.isEmpty()) {
      recordHang(
          "ranks " + stuck + " have finished no round for " + hangTimeout.toSeconds() + " s");
    }
  }

  void recordHang(String description) {
    hangs++;
    addFinding(description + "; the group has finished " + rounds() + " rounds");
  }

  void addFinding(String finding) {
    if (findings.size() < MAX_FINDINGS) {
      findings.add(finding);
    }
  }

  /** How many rounds the group has finished. */
  long rounds() {
    return roundChecker.rounds();
  }

  /** Whether the rank's current process has finished this round or a later one. */
  boolean hasReached(int rank, long round) {
    return worker(rank).nextRound() > round;
  }

  boolean hasFindings() {
    return !findings.isEmpty();
  }

  CheckResult result() {
    return new CheckResult(
        rounds(),
        results,
        rejoins,
        violations.getOrDefault(BrokenPromise.WRONG_SUM, 0L),
        violations.getOrDefault(BrokenPromise.DIFFERING_RESULT, 0L),
        violations.getOrDefault(BrokenPromise.STALE_GRADIENT, 0L),
        hangs,
        failures,
        List.copyOf(findings));
  }
}
