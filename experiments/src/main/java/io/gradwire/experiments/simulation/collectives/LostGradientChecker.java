package io.gradwire.experiments.simulation.collectives;

import static io.gradwire.experiments.invariants.InvariantViolation.check;

import io.gradwire.Round;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.internal.call.ReducerRegistry;
import io.gradwire.internal.call.ReducerState;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/**
 * Checks that no gradient of a simulated group is lost or counted twice. Each incarnation of a
 * worker writes only to its own block of the gradient, so that what it contributed can be traced.
 */
final class LostGradientChecker {
  private static final int MIN_BLOCKS = 64;
  static final int BLOCK_LENGTH = 4;

  /** Gradients are whole numbers, and the fp32 rounding error of their means is far below this. */
  private static final double TOLERANCE = 0.1;

  private final SimWorkerCallMix workload;
  private final Set<Long> deliveredRounds = new HashSet<>();
  private final long[] contributed;
  private final double[] delivered;
  private final double[] residuals;
  private final boolean[] mustBalance;
  private int blockCount;

  LostGradientChecker(SimWorkerCallMix workload) {
    this.workload = workload;
    contributed = new long[workload.gradientLength() / BLOCK_LENGTH];
    delivered = new double[contributed.length];
    residuals = new double[contributed.length];
    mustBalance = new boolean[contributed.length];
  }

  /** Leaves blocks for restarts and rejoins. */
  static int gradientLength(int workers) {
    return BLOCK_LENGTH * Math.max(MIN_BLOCKS, 4 * workers);
  }

  int newBlock() {
    return blockCount++;
  }

  static float[] values(Tensor tensor) {
    float[] values = new float[(int) tensor.length()];
    tensor.read(0, values, 0, values.length);
    return values;
  }

  static double sumOfBlock(float[] values, int block) {
    double sum = 0;
    for (int i = 0; i < BLOCK_LENGTH; i++) {
      sum += values[block * BLOCK_LENGTH + i];
    }
    return sum;
  }

  void recordContribution(int block, long amount) {
    contributed[block] += amount;
  }

  /** Records a reducer's confirmed result, unless another worker has done so. */
  void recordDelivery(Round round, float[] mean) {
    if (!deliveredRounds.add(round.number())) {
      return;
    }
    for (int block = 0; block < delivered.length; block++) {
      delivered[block] += sumOfBlock(mean, block) * round.contributors().size();
      check(
          delivered[block] <= contributed[block] + TOLERANCE || workload.canOvershoot(),
          "a gradient counts twice, by round %d",
          round.number());
    }
  }

  /** Records the residuals of a worker that has finished the job cleanly. */
  void recordFinalResiduals(int ownBlock, ReducerRegistry reducers) {
    mustBalance[ownBlock] = !workload.mixesResiduals();
    for (Frame frame : reducers.residuals(any -> true).values()) {
      try (CheckpointEntryReader in =
          CheckpointEntryReader.of(frame, ReducerState.KIND, "a residual")) {
        for (String name : List.of("residual/flat", "carry/flat")) {
          if (in.has(name)) {
            float[] residual = new float[workload.gradientLength()];
            in.read(name, Tensor.wrap(residual));
            Arrays.setAll(residuals, block -> residuals[block] + sumOfBlock(residual, block));
          }
        }
      }
    }
  }

  /**
   * Checks that the delivered gradients plus the residuals equal the contributed gradients.
   *
   * @param lossless whether that must also hold for workers that left early
   */
  void checkConservation(boolean lossless) {
    for (int block = 0; block < blockCount; block++) {
      double found = delivered[block] + residuals[block];
      boolean lostWithAResidual =
          !lossless
              && !mustBalance[block]
              && (found < contributed[block] || workload.canOvershoot());
      check(
          Math.abs(found - contributed[block]) <= TOLERANCE || lostWithAResidual,
          "of gradients worth %d, results and residuals hold %s",
          contributed[block],
          found);
    }
  }
}
