package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;
import static java.util.Objects.requireNonNull;

import io.gradwire.internal.exchange.RoundResult;
import java.util.BitSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;

/**
 * Checks data assignment from the outside: the batches behind the contributions that took effect
 * must cover each epoch exactly once, and must keep coming.
 */
final class SimSampleChecker {
  /** A few rounds make an epoch, so that faults also fall on its end. */
  static final int SAMPLES = 23;

  /** A new queue is known after one round, and its first batch is sent two rounds later. */
  private static final int MAX_EMPTY_ROUNDS = 3;

  /** {@code joinView} is the view in which the worker last joined, or 0. */
  record Batch(int joinView, long epoch, List<Long> samples) {}

  private record RankInRound(long round, int rank) {}

  private record Reduction(int view, List<Integer> contributors) {}

  private final Map<RankInRound, Batch> batches = new HashMap<>();
  private final SortedMap<Long, Reduction> reductions = new TreeMap<>();

  /** A worker that has been replaced without knowing it may still offer a batch for a round. */
  void onContribution(long round, int rank, Batch batch) {
    batches.merge(
        new RankInRound(round, rank),
        batch,
        (old, next) -> next.joinView >= old.joinView ? next : old);
  }

  /** A round that is redone takes effect in the last of its views. */
  void onReduction(RoundResult result, List<Integer> contributors) {
    reductions.merge(
        result.number(),
        new Reduction(result.view(), contributors),
        (old, next) -> next.view > old.view ? next : old);
  }

  void checkCompleteJob() {
    long epoch = 0;
    BitSet trained = new BitSet();
    int emptyRounds = 0;
    int view = 0;
    for (Map.Entry<Long, Reduction> round : reductions.entrySet()) {
      emptyRounds = round.getValue().view == view ? emptyRounds + 1 : 0;
      view = round.getValue().view;
      for (int rank : round.getValue().contributors) {
        Batch batch = requireNonNull(batches.get(new RankInRound(round.getKey(), rank)));
        for (long sample : batch.samples) {
          check(
              batch.epoch == epoch,
              "rank %d trains in epoch %d, but epoch %d has had %d of its samples",
              rank,
              batch.epoch,
              epoch,
              trained.cardinality());
          check(!trained.get((int) sample), "sample %d counts twice in epoch %d", sample, epoch);
          trained.set((int) sample);
          emptyRounds = 0;
        }
      }
      check(emptyRounds <= MAX_EMPTY_ROUNDS, "nobody trains on the rest of epoch %d", epoch);
      if (trained.cardinality() == SAMPLES) {
        trained.clear();
        epoch++;
      }
    }
  }
}
