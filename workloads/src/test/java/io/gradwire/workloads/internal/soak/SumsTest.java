package io.gradwire.workloads.internal.soak;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.junit.jupiter.api.Test;

class SumsTest {
  private static final int LENGTH = 256;

  /** The sum of rank 0's and rank 2's inputs, each generated for its own round number. */
  private static float[] sum(long firstsRound, long secondsRound) {
    float[] sum = new float[LENGTH];
    float[] term = new float[LENGTH];
    Sums.fill(sum, 0, firstsRound);
    Sums.fill(term, 2, secondsRound);
    for (int element = 0; element < LENGTH; element++) {
      sum[element] += term[element];
    }
    return sum;
  }

  @Test
  void theContributorsSumIsRightWithAJoinerToo() {
    assertThat(Sums.wrong(sum(9, 9), 9, List.of(0, 2), List.of())).isZero();
    assertThat(Sums.wrong(sum(9, Sums.UNKNOWN_ROUND), 9, List.of(0, 2), List.of(2))).isZero();
  }

  @Test
  void aMissingOrExtraTermShowsInEveryElement() {
    assertThat(Sums.wrong(sum(9, 9), 9, List.of(0, 1, 2), List.of())).isEqualTo(LENGTH);
    assertThat(Sums.wrong(sum(9, 9), 9, List.of(0), List.of())).isEqualTo(LENGTH);
  }

  @Test
  void aTermOfAnotherRankOrRoundShows() {
    assertThat(Sums.wrong(sum(9, 9), 9, List.of(0, 1), List.of())).isGreaterThan(LENGTH / 2);
    assertThat(Sums.wrong(sum(9, 8), 9, List.of(0, 2), List.of())).isGreaterThan(LENGTH / 2);
  }

  @Test
  void oneBadElementShows() {
    float[] result = sum(9, 9);
    result[17] = Float.NaN;

    assertThat(Sums.wrong(result, 9, List.of(0, 2), List.of())).isOne();
  }
}
