package io.gradwire.experiments.invariants;

import java.util.Locale;
import java.util.NavigableMap;
import java.util.TreeMap;
import java.util.function.BiConsumer;
import org.jspecify.annotations.Nullable;

/**
 * Checks the rounds that the workers of one group report: sums are right, members hold the same
 * result and skip no round, and all gradients of a round come from the same weights.
 *
 * <p>A result is confirmed once its worker has finished the next round, has heard from every peer,
 * or has left cleanly. Until then the worker may be lost, and the others may redo the round without
 * it.
 */
public final class RoundChecker {
  /** Far more rounds than one worker's reports can lag behind another's. */
  private static final int KEPT_ROUNDS = 50_000;

  /** The promises that a round can break. */
  public enum BrokenPromise {
    WRONG_SUM,
    DIFFERING_RESULT,
    STALE_GRADIENT
  }

  private record RankReport(int rank, ObservedRoundResult report) {}

  private final BiConsumer<BrokenPromise, String> onViolation;
  private final TreeMap<Long, RankReport> firstResults = new TreeMap<>();
  private final TreeMap<Long, RankReport> firstGradients = new TreeMap<>();
  private long rounds;

  public RoundChecker(BiConsumer<BrokenPromise, String> onViolation) {
    this.onViolation = onViolation;
  }

  /** How many rounds the group has finished. */
  public long rounds() {
    return rounds;
  }

  /** Begins the history of a new process. An earlier one's last result is never confirmed. */
  public WorkerHistory newWorker(int rank) {
    return new WorkerHistory(rank);
  }

  @SuppressWarnings("AnnotateFormatMethod") // The annotation is not worth a dependency.
  private void fail(BrokenPromise promise, String format, Object... values) {
    onViolation.accept(promise, String.format(Locale.ROOT, format, values));
  }

  /** Keeps a report if it is the first of its round, and returns the first. */
  private static RankReport firstOfRound(
      NavigableMap<Long, RankReport> firsts, RankReport candidate) {
    RankReport first = firsts.computeIfAbsent(candidate.report.round(), round -> candidate);
    if (firsts.size() > KEPT_ROUNDS) {
      firsts.pollFirstEntry();
    }
    return first;
  }

  /** The rounds of one worker process. */
  public final class WorkerHistory {
    private final int rank;
    private @Nullable ObservedRoundResult last;

    private WorkerHistory(int rank) {
      this.rank = rank;
    }

    public long nextRound() {
      return last == null ? 0 : last.round() + 1;
    }

    public void onRound(ObservedRoundResult report) {
      long round = report.round();
      if (report.wrong() > 0) {
        fail(
            BrokenPromise.WRONG_SUM,
            "round %d: %d elements of rank %d's result are not the sum over ranks %s",
            round,
            report.wrong(),
            rank,
            report.contributors());
      }
      if (!report.joined() && round == nextRound()) {
        confirmLastRound();
      } else if (!report.joined()) {
        fail(
            BrokenPromise.DIFFERING_RESULT,
            "rank %d finished round %d out of turn, and without joining",
            rank,
            round);
      }
      last = report;
      rounds = Math.max(rounds, round + 1);
    }

    public void confirmLastRound() {
      if (last == null) {
        return;
      }
      RankReport own = new RankReport(rank, last);
      RankReport first = firstOfRound(firstResults, own);
      if (!first.report.agreesWith(last)) {
        fail(
            BrokenPromise.DIFFERING_RESULT,
            "round %d: rank %d has %s, but rank %d has %s",
            last.round(),
            rank,
            last.describeResult(),
            first.rank,
            first.report.describeResult());
      }
      RankReport contributor = last.weights() == 0 ? own : firstOfRound(firstGradients, own);
      if (contributor.report.weights() != last.weights()) {
        fail(
            BrokenPromise.STALE_GRADIENT,
            "round %d: ranks %d and %d contributed gradients of different weights",
            last.round(),
            contributor.rank,
            rank);
      }
    }
  }
}
