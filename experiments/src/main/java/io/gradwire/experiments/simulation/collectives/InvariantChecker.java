package io.gradwire.experiments.simulation.collectives;

import io.gradwire.Round;
import io.gradwire.compress.Tensor;
import io.gradwire.experiments.simulation.world.InvariantViolation;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;

/**
 * Checks the results that simulated workers get against the library's promises: all members get the
 * same result, no input counts twice, and no gradient is lost.
 *
 * <p>A result is committed once its worker has finished a later round, had the result confirmed, or
 * left cleanly. Until then the worker may still be evicted, and the others may redo that round
 * without it.
 */
final class InvariantChecker {
  /**
   * The length of a block of the gradient. Each incarnation of a worker writes only to its own
   * block, so that its gradients can be traced.
   */
  static final int BLOCK_LENGTH = 4;

  /** Gradients are whole numbers, and the fp32 rounding error of their means is far below this. */
  private static final double TOLERANCE = 0.1;

  /**
   * What a worker got from a round.
   *
   * @param hash a hash of the result and of the model after it
   * @param delivered the sum of the gradients in a reducer's result, by block
   * @param tokens the tokens of the inputs that an exact sum contains
   */
  record RoundOutcome(
      long round,
      List<Integer> members,
      List<Integer> contributors,
      List<Integer> joined,
      long hash,
      List<Double> delivered,
      List<Integer> tokens) {}

  final CheckpointChecker checkpoints;
  private final JobScenario scenario;
  private final Map<Long, RoundOutcome> committed = new HashMap<>();
  private final Map<List<Long>, RoundOutcome> byView = new HashMap<>();
  private final List<Integer> ownerOfToken = new ArrayList<>();
  private final Set<Integer> summedTokens = new HashSet<>();
  private final long[] contributed = new long[SimSyncModel.LENGTH / BLOCK_LENGTH];
  private final double[] delivered = new double[contributed.length];
  private final double[] residualSums = new double[contributed.length];
  private final boolean[] mustBalance = new boolean[contributed.length];
  private int blockCount;
  private int newestView;
  private List<Integer> newestMembers = List.of();

  InvariantChecker(JobScenario scenario) {
    this.scenario = scenario;
    checkpoints = new CheckpointChecker(scenario);
  }

  int newBlock() {
    return blockCount++;
  }

  /** Returns a new token: a number, from 1, that identifies one input of one rank. */
  int newToken(int rank) {
    ownerOfToken.add(rank);
    return ownerOfToken.size();
  }

  static void fillInput(float[] input, int rank, int token, int size) {
    for (int i = 0; i < input.length; i++) {
      input[i] = i < size ? (i == rank ? token : 0) : token * (1 + i % 3);
    }
  }

  /**
   * Checks that a sum contains exactly one input from each contributor, and returns their tokens.
   */
  List<Integer> checkSum(float[] sum, Round round) {
    List<Integer> tokens = new ArrayList<>();
    int total = 0;
    for (int rank = 0; rank < scenario.size(); rank++) {
      int token = (int) sum[rank];
      boolean owned =
          token > 0 && token <= ownerOfToken.size() && ownerOfToken.get(token - 1) == rank;
      InvariantViolation.check(
          round.contributors().contains(rank) ? owned : token == 0,
          () -> "the sum of round " + round.number() + " is not that of its contributors");
      if (token > 0) {
        tokens.add(token);
      }
      total += token;
    }
    for (int i = scenario.size(); i < sum.length; i++) {
      InvariantViolation.check(
          sum[i] == total * (1 + i % 3),
          () -> "the sum of round " + round.number() + " mixes different inputs");
    }
    return tokens;
  }

  static float[] values(Tensor tensor) {
    float[] values = new float[(int) tensor.length()];
    tensor.read(0, values, 0, values.length);
    return values;
  }

  static List<Double> sumByBlock(float[] values, int factor) {
    double[] message = new double[values.length / BLOCK_LENGTH];
    for (int i = 0; i < values.length; i++) {
      message[i / BLOCK_LENGTH] += (double) values[i] * factor;
    }
    return Arrays.stream(message).boxed().toList();
  }

  void recordContribution(int block, long amount) {
    contributed[block] += amount;
  }

  /** Checks the result of a round that a worker has finished but not yet committed. */
  void recordResult(RoundOutcome outcome, int view) {
    RoundOutcome other = byView.putIfAbsent(List.of(outcome.round, (long) view), outcome);
    InvariantViolation.check(
        other == null || other.equals(outcome),
        () -> "round " + outcome.round + " has two results in view " + view);
    InvariantViolation.check(
        outcome.members.size() >= scenario.minMembers() || mayRunBelowMinimum(outcome, view),
        () -> "round " + outcome.round + " ran with " + outcome.members + ", below the minimum");
    if (view > newestView) {
      newestView = view;
      newestMembers = outcome.members;
    }
  }

  /**
   * Whether a round may run below the minimum size. Such a group continues up to a joiner's join
   * point. Under local updates that takes one more reduction, because no snapshot is taken while
   * the training thread computes.
   */
  private boolean mayRunBelowMinimum(RoundOutcome outcome, int view) {
    SimWorkload workload = scenario.workload();
    if (workload.hasSums()) {
      return workload.isSumRound(outcome.round) || workload.joinsAtSums() || workload.isLocal();
    }
    return workload.isLocal() && !byView.containsKey(List.of(outcome.round - 1, (long) view));
  }

  /**
   * Whether the group has finished a round without {@code rank} in a view later than {@code view}.
   */
  boolean hasContinuedWithout(int rank, int view) {
    return newestView > view && !newestMembers.contains(rank);
  }

  void commit(RoundOutcome outcome) {
    RoundOutcome other = committed.putIfAbsent(outcome.round, outcome);
    if (other != null) {
      InvariantViolation.check(
          other.equals(outcome),
          () ->
              String.format(
                  Locale.ROOT,
                  "round %d has two results: one from %s and one from %s",
                  outcome.round,
                  other.contributors,
                  outcome.contributors));
      return;
    }
    outcome.tokens.forEach(
        token ->
            InvariantViolation.check(
                summedTokens.add(token), () -> "an input counts in two rounds"));
    for (int block = 0; block < outcome.delivered.size(); block++) {
      delivered[block] += outcome.delivered.get(block);
      InvariantViolation.check(
          delivered[block] <= contributed[block] + TOLERANCE || scenario.workload().canOvershoot(),
          () -> "a gradient counts twice, by round " + outcome.round);
    }
  }

  /** Records the residuals of a worker that has finished the job cleanly. */
  void recordFinalResiduals(int block, List<Double> residuals) {
    mustBalance[block] = !scenario.workload().mixesResiduals();
    for (int i = 0; i < residuals.size(); i++) {
      residualSums[i] += residuals.get(i);
    }
  }

  /**
   * Checks that the delivered gradients plus the residuals equal the contributed gradients.
   *
   * @param lossless whether that must also hold for workers that left early
   */
  void checkConservation(boolean lossless) {
    for (int block = 0; block < blockCount; block++) {
      double found = delivered[block] + residualSums[block];
      String message =
          "of gradients worth " + contributed[block] + ", results and residuals hold " + found;
      boolean lostWithAResidual =
          !lossless
              && !mustBalance[block]
              && (found < contributed[block] || scenario.workload().canOvershoot());
      InvariantViolation.check(
          Math.abs(found - contributed[block]) <= TOLERANCE || lostWithAResidual, () -> message);
    }
  }

  int committedRounds() {
    return committed.size();
  }
}
