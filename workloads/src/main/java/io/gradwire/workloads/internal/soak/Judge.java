package io.gradwire.workloads.internal.soak;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * Checks the soak workers' round reports: sums must be right, members must agree, and no worker may hang. It has no clock or thread of its own.
 * <p>A result is confirmed once its worker has also finished the next round, or has left cleanly. Until then the worker may be lost, and the others may redo the round without it.
 */
public final class Judge {
  /** Far more rounds than one worker's reports can lag behind another's. */
  private static final int KEPT_ROUNDS = 50_000;

  private static final int MAX_FINDINGS = 20;

  private record Statement(int rank, Testimony testimony) {}

  /** The state of one worker process. */
  private static final class Witness {
    long heardNs;
    @Nullable Testimony last;

    Witness(long nowNs) {
      heardNs = nowNs;
    }
  }

  /**
   * The totals of a soak test.
   * @param results the number of results checked: one for each worker and round
   * @param differing results that differ from another member's, or whose round is out of sequence
   * @param stale contributed gradients that were computed from different weights than another contributor's
   * @param failures processes that exited without an injected fault
   * @param findings descriptions of the first few violations
   */
  public record Verdict(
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

  private final Duration patience;
  private final Map<Integer, Witness> witnesses = new TreeMap<>();
  private final TreeMap<Long, Statement> settled = new TreeMap<>();
  private final TreeMap<Long, Statement> firstGradients = new TreeMap<>();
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
  public Judge(Duration patience) {
    this.patience = patience;
  }

  /** Records a new process for the rank. The previous process's last result is never confirmed. */
  public void started(int rank, long nowNs) {
    witnesses.put(rank, new Witness(nowNs));
  }

  public void heard(int rank, Testimony testimony, long nowNs) {
    Witness witness = witnesses.computeIfAbsent(rank, key -> new Witness(nowNs));
    long round = testimony.round();
    results++;
    if (testimony.wrong() > 0) {
      wrong++;
      find(
          String.format(
              Locale.ROOT,
              "round %d: %d elements of rank %d's result are not the sum over ranks %s",
              round,
              testimony.wrong(),
              rank,
              testimony.contributors()));
    }
    long due = witness.last == null ? 0 : witness.last.round() + 1;
    if (testimony.entered()) {
      rejoins++;
    } else if (round != due) {
      differing++;
      find(
          String.format(
              Locale.ROOT,
              "rank %d finished round %d out of turn, and without joining",
              rank,
              round));
    } else {
      settle(rank, witness.last);
    }
    witness.last = testimony;
    witness.heardNs = nowNs;
    rounds = Math.max(rounds, round + 1);
  }

  /** Records that the worker has left cleanly, which confirms its last result. */
  public void left(int rank) {
    Witness witness = witnesses.get(rank);
    if (witness != null) {
      settle(rank, witness.last);
    }
  }

  private void settle(int rank, @Nullable Testimony testimony) {
    if (testimony == null) {
      return;
    }
    Statement first = settled.putIfAbsent(testimony.round(), new Statement(rank, testimony));
    if (first != null && !first.testimony.agreesWith(testimony)) {
      differing++;
      find(
          String.format(
              Locale.ROOT,
              "round %d: rank %d has %s, but rank %d has %s",
              testimony.round(),
              rank,
              testimony.result(),
              first.rank,
              first.testimony.result()));
    }
    if (settled.size() > KEPT_ROUNDS) {
      settled.pollFirstEntry();
    }
    if (testimony.weights() != 0) {
      compareWeights(rank, testimony);
    }
  }

  private void compareWeights(int rank, Testimony testimony) {
    Statement first = firstGradients.putIfAbsent(testimony.round(), new Statement(rank, testimony));
    if (first != null && first.testimony.weights() != testimony.weights()) {
      stale++;
      find(
          String.format(
              Locale.ROOT,
              "round %d: ranks %d and %d contributed gradients of different weights",
              testimony.round(),
              first.rank,
              rank));
    }
    if (firstGradients.size() > KEPT_ROUNDS) {
      firstGradients.pollFirstEntry();
    }
  }

  /** Records that a process has exited or misbehaved, and no injected fault explains it. */
  public void failed(String how) {
    failures++;
    find(how);
  }

  public void lostCheckpoint(String finding) {
    find(finding);
  }

  public void tick(long nowNs) {
    List<Integer> stuck =
        witnesses.keySet().stream().filter(rank -> isOverdue(rank, nowNs)).toList();
    if (!stuck.isEmpty()) {
      hung(
          String.format(
              Locale.ROOT,
              "ranks %s have finished no round for %d s",
              stuck,
              patience.toSeconds()));
    }
  }

  private boolean isOverdue(int rank, long nowNs) {
    Witness witness = witnesses.get(rank);
    return witness != null && nowNs - witness.heardNs >= patience.toNanos();
  }

  public void hung(String how) {
    hangs++;
    find(how + "; the group has finished " + rounds + " rounds");
  }

  private void find(String finding) {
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
    Witness witness = witnesses.get(rank);
    return witness != null && witness.last != null && witness.last.round() >= round;
  }

  public boolean hasFindings() {
    return !findings.isEmpty();
  }

  public Verdict verdict() {
    return new Verdict(
        rounds, results, rejoins, wrong, differing, stale, hangs, failures, List.copyOf(findings));
  }
}
