package io.gradwire.experiments.invariants;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.junit.jupiter.api.Test;

class VerifiableSumsTest {
  private static final int LENGTH = 256;

  /** The sum of rank 0's and rank 2's inputs, each generated for its own round number. */
  private static float[] sum(long rankZeroRound, long rankTwoRound) {
    float[] sum = new float[LENGTH];
    float[] term = new float[LENGTH];
    VerifiableSums.fill(sum, 0, rankZeroRound);
    VerifiableSums.fill(term, 2, rankTwoRound);
    for (int element = 0; element < LENGTH; element++) {
      sum[element] += term[element];
    }
    return sum;
  }

  @Test
  void theContributorsSumIsRight() {
    assertThat(VerifiableSums.countWrong(sum(9, 9), 9, List.of(0, 2))).isZero();
  }

  @Test
  void aMissingOrExtraAddendChangesEveryElement() {
    assertThat(VerifiableSums.countWrong(sum(9, 9), 9, List.of(0, 1, 2))).isEqualTo(LENGTH);
    assertThat(VerifiableSums.countWrong(sum(9, 9), 9, List.of(0))).isEqualTo(LENGTH);
  }

  @Test
  void anAddendOfAnotherRankOrRoundIsDetected() {
    assertThat(VerifiableSums.countWrong(sum(9, 9), 9, List.of(0, 1))).isGreaterThan(LENGTH / 2);
    assertThat(VerifiableSums.countWrong(sum(9, 8), 9, List.of(0, 2))).isGreaterThan(LENGTH / 2);
  }

  @Test
  void oneBadElementIsDetected() {
    float[] result = sum(9, 9);
    result[17] = Float.NaN;

    assertThat(VerifiableSums.countWrong(result, 9, List.of(0, 2))).isOne();
  }
}
