package io.gradwire.experiments.soak;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * Checks the soak workers' round reports: sums must be right, members must agree, and no worker may
 * hang. It has no clock or thread of its own.
 *
 * <p>A result is confirmed once its worker has also finished the next round, or has left cleanly.
 * Until then the worker may be lost, and the others may redo the round without it.
 */
public final class SoakChecker {
  /** Far more rounds than one worker's reports can lag behind another's. */
  private static final int KEPT_ROUNDS = 50_000;

  private static final int MAX_FINDINGS = 20;

  private record RankReport(int rank, RoundReport report) {}

  /** The state of one worker process. */
  private static final class WorkerState {
    long lastReportNs;
    @Nullable RoundReport last;

    WorkerState(long nowNs) {
      lastReportNs = nowNs;
    }
  }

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
  public record CheckResult(
      long rounds,
      long results,
      long rejoins,
      long wrong,
      long differing,
      long stale,
      long hangs,
      long failures,
      List<String> findings) {
    public boolean passed() {
      return findings.isEmpty();
    }
  }

  private final Duration hangTimeout;
  private final Map<Integer, WorkerState> workers = new TreeMap<>();
  private final TreeMap<Long, RankReport> confirmed = new TreeMap<>();
  private final TreeMap<Long, RankReport> firstGradients = new TreeMap<>();
  private final List<String> findings = new ArrayList<>();
  private long rounds;
  private long results;
  private long rejoins;
  private long wrong;
  private long differing;
  private long stale;
  private long hangs;
  private long failures;

  /** A member or joiner that finishes no round within {@code hangTimeout} counts as hung. */
  public SoakChecker(Duration hangTimeout) {
    this.hangTimeout = hangTimeout;
  }

  /** Records a new process for the rank. The previous process's last result is never confirmed. */
  public void onStart(int rank, long nowNs) {
    workers.put(rank, new WorkerState(nowNs));
  }

  public void onReport(int rank, RoundReport report, long nowNs) {
    WorkerState worker = workers.computeIfAbsent(rank, key -> new WorkerState(nowNs));
    long round = report.round();
    results++;
    if (report.wrong() > 0) {
      wrong++;
      addFinding(
          String.format(
              Locale.ROOT,
              "round %d: %d elements of rank %d's result are not the sum over ranks %s",
              round,
              report.wrong(),
              rank,
              report.contributors()));
    }
    long expectedRound = worker.last == null ? 0 : worker.last.round() + 1;
    if (report.joined()) {
      rejoins++;
    } else if (round != expectedRound) {
      differing++;
      addFinding(
          String.format(
              Locale.ROOT,
              "rank %d finished round %d out of turn, and without joining",
              rank,
              round));
    } else {
      confirm(rank, worker.last);
    }
    worker.last = report;
    worker.lastReportNs = nowNs;
    rounds = Math.max(rounds, round + 1);
  }

  /** Records that the worker has left cleanly, which confirms its last result. */
  public void onLeave(int rank) {
    WorkerState worker = workers.get(rank);
    if (worker != null) {
      confirm(rank, worker.last);
    }
  }

  private void confirm(int rank, @Nullable RoundReport report) {
    if (report == null) {
      return;
    }
    RankReport first = confirmed.putIfAbsent(report.round(), new RankReport(rank, report));
    if (first != null && !first.report.agreesWith(report)) {
      differing++;
      addFinding(
          String.format(
              Locale.ROOT,
              "round %d: rank %d has %s, but rank %d has %s",
              report.round(),
              rank,
              report.describeResult(),
              first.rank,
              first.report.describeResult()));
    }
    if (confirmed.size() > KEPT_ROUNDS) {
      confirmed.pollFirstEntry();
    }
    if (report.weights() != 0) {
      compareWeights(rank, report);
    }
  }

  private void compareWeights(int rank, RoundReport report) {
    RankReport first = firstGradients.putIfAbsent(report.round(), new RankReport(rank, report));
    if (first != null && first.report.weights() != report.weights()) {
      stale++;
      addFinding(
          String.format(
              Locale.ROOT,
              "round %d: ranks %d and %d contributed gradients of different weights",
              report.round(),
              first.rank,
              rank));
    }
    if (firstGradients.size() > KEPT_ROUNDS) {
      firstGradients.pollFirstEntry();
    }
  }

  /** Records that a process has exited or misbehaved, and no injected fault explains it. */
  public void recordFailure(String description) {
    failures++;
    addFinding(description);
  }

  public void recordLostCheckpoint(String finding) {
    addFinding(finding);
  }

  public void checkForHangs(long nowNs) {
    List<Integer> stuck = workers.keySet().stream().filter(rank -> isOverdue(rank, nowNs)).toList();
    if (!stuck.isEmpty()) {
      recordHang(
          String.format(
              Locale.ROOT,
              "ranks %s have finished no round for %d s",
              stuck,
              hangTimeout.toSeconds()));
    }
  }

  private boolean isOverdue(int rank, long nowNs) {
    WorkerState worker = workers.get(rank);
    return worker != null && nowNs - worker.lastReportNs >= hangTimeout.toNanos();
  }

  public void recordHang(String description) {
    hangs++;
    addFinding(description + "; the group has finished " + rounds + " rounds");
  }

  private void addFinding(String finding) {
    if (findings.size() < MAX_FINDINGS) {
      findings.add(finding);
    }
  }

  /** How many rounds the group has finished. */
  public long rounds() {
    return rounds;
  }

  /** Whether the rank's current process has finished this round or a later one. */
  public boolean hasReached(int rank, long round) {
    WorkerState worker = workers.get(rank);
    return worker != null && worker.last != null && worker.last.round() >= round;
  }

  public boolean hasFindings() {
    return !findings.isEmpty();
  }

  public CheckResult result() {
    return new CheckResult(
        rounds, results, rejoins, wrong, differing, stale, hangs, failures, List.copyOf(findings));
  }
}
