package io.gradwire.workloads.internal.soak;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

class JudgeTest {
  private static final Duration PATIENCE = Duration.ofSeconds(30);
  private static final List<Integer> BOTH = List.of(0, 1);

  private final Judge judge = new Judge(PATIENCE);

  /** Reports that the rank finished rounds 0, 1 and so on, with these hashes. */
  private void finishes(int rank, long... hashes) {
    judge.started(rank, 0);
    for (int round = 0; round < hashes.length; round++) {
      judge.heard(rank, new Testimony(round, false, 0, hashes[round], 0, BOTH, BOTH), 0);
    }
  }

  @Test
  void workersThatAgreePass() {
    finishes(0, 7, 8, 9);
    finishes(1, 7, 8, 9);
    judge.tick(PATIENCE.toNanos() - 1);

    assertThat(judge.verdict()).isEqualTo(new Judge.Verdict(3, 6, 0, 0, 0, 0, 0, 0, List.of()));
  }

  @Test
  void aWrongSumFailsEvenIfItsWorkerIsThenKilled() {
    judge.heard(1, new Testimony(0, false, 5, 7, 0, BOTH, BOTH), 0);
    judge.started(1, 0);

    assertThat(judge.verdict().wrong()).isOne();
    assertThat(judge.verdict().passed()).isFalse();
    assertThat(judge.verdict().findings().get(0)).contains("round 0: 5 elements of rank 1's");
  }

  @Test
  void aDifferingHashFailsOnceBothWorkersHaveGoneOn() {
    finishes(0, 7, 8, 9);
    finishes(1, 7, 0xbad, 9);

    assertThat(judge.verdict().differing()).isOne();
    assertThat(judge.verdict().findings().get(0))
        .contains("round 1: rank 1 has hash 00000bad", "rank 0 has hash 00000008");
  }

  @Test
  void theSameBitsFromOtherContributorsDiffer() {
    finishes(0, 7, 8);
    judge.heard(1, new Testimony(0, false, 0, 7, 0, List.of(1), BOTH), 0);
    judge.heard(1, new Testimony(1, false, 0, 8, 0, BOTH, BOTH), 0);

    assertThat(judge.verdict().differing()).isOne();
  }

  @Test
  void theLastResultBeforeAKillOrAnEvictionMayDiffer() {
    finishes(0, 7, 8, 9, 10, 11);
    finishes(1, 7, 0xbad);
    judge.started(1, 0);
    judge.heard(1, new Testimony(2, true, 0, 0xbad, 0, BOTH, BOTH), 0);
    judge.heard(1, new Testimony(3, true, 0, 10, 0, BOTH, BOTH), 0);
    judge.heard(1, new Testimony(4, false, 0, 11, 0, BOTH, BOTH), 0);

    assertThat(judge.verdict().findings()).isEmpty();
    assertThat(judge.verdict().rejoins()).isEqualTo(2);
  }

  @Test
  void theLastResultOfAWorkerThatLeftInGoodOrderMayNot() {
    finishes(0, 7, 8, 9);
    finishes(1, 7, 0xbad);
    judge.left(1);

    assertThat(judge.verdict().differing()).isOne();
  }

  @Test
  void aGradientOfOtherWeightsIsStale() {
    for (int rank : BOTH) {
      judge.heard(rank, new Testimony(0, false, 0, 7, 40 + rank, BOTH, BOTH), 0);
      judge.left(rank);
    }

    assertThat(judge.verdict().stale()).isOne();
    assertThat(judge.verdict().findings())
        .containsExactly("round 0: ranks 0 and 1 contributed gradients of different weights");
  }

  @Test
  void aMemberThatSkipsARoundFails() {
    finishes(0, 7);
    judge.heard(0, new Testimony(2, false, 0, 9, 0, BOTH, BOTH), 0);

    assertThat(judge.verdict().findings().get(0)).contains("rank 0 finished round 2 out of turn");
  }

  @Test
  void aStallIsAHang() {
    finishes(0, 7);
    finishes(1, 7);
    judge.tick(PATIENCE.toNanos());

    assertThat(judge.verdict().hangs()).isOne();
    assertThat(judge.verdict().findings().get(0)).contains("ranks [0, 1] have finished no round");
  }

  @Test
  void aWorkerThatNeverGetsBackInHangsThoughTheOthersGoOn() {
    judge.started(1, 0);
    judge.heard(0, new Testimony(0, false, 0, 7, 0, List.of(0), List.of(0)), PATIENCE.toNanos());
    judge.tick(PATIENCE.toNanos());

    assertThat(judge.verdict().findings().get(0)).contains("ranks [1] have finished no round");
  }

  @Test
  void testimonySurvivesItsLine() {
    Testimony testimony = new Testimony(1L << 40, true, 3, 0xffff_ffffL, 9, List.of(), BOTH);

    assertThat(Testimony.parse(testimony.encode())).isEqualTo(testimony);
  }
}
