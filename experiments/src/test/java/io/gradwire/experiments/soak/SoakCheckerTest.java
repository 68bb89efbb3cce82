package io.gradwire.experiments.soak;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.experiments.invariants.ObservedRoundResult;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

class SoakCheckerTest {
  private static final Duration TIMEOUT = Duration.ofSeconds(30);
  private static final List<Integer> BOTH = List.of(0, 1);

  private final SoakChecker checker = new SoakChecker(TIMEOUT);

  /** Reports that the rank finished rounds 0, 1 and so on, with these hashes. */
  private void finishRounds(int rank, long... hashes) {
    checker.onStart(rank, 0);
    for (int round = 0; round < hashes.length; round++) {
      checker.onReport(
          rank, new ObservedRoundResult(round, false, 0, hashes[round], 0, BOTH, BOTH), 0);
    }
  }

  @Test
  void workersThatAgreePass() {
    finishRounds(0, 7, 8, 9);
    finishRounds(1, 7, 8, 9);
    checker.checkForHangs(TIMEOUT.toNanos() - 1);

    assertThat(checker.result())
        .isEqualTo(new SoakChecker.CheckResult(3, 6, 0, 0, 0, 0, 0, 0, List.of()));
  }

  @Test
  void aWrongSumFailsEvenIfItsWorkerIsThenKilled() {
    checker.onReport(1, new ObservedRoundResult(0, false, 5, 7, 0, BOTH, BOTH), 0);
    checker.onStart(1, 0);

    assertThat(checker.result().wrong()).isOne();
    assertThat(checker.result().passed()).isFalse();
    assertThat(checker.result().findings().get(0)).contains("round 0: 5 elements of rank 1's");
  }

  @Test
  void aDifferingHashFailsOnceBothWorkersHaveGoneOn() {
    finishRounds(0, 7, 8, 9);
    finishRounds(1, 7, 0xbad, 9);

    assertThat(checker.result().differing()).isOne();
    assertThat(checker.result().findings().get(0))
        .contains("round 1: rank 1 has hash 00000bad", "rank 0 has hash 00000008");
  }

  @Test
  void theSameBitsFromOtherContributorsDiffer() {
    finishRounds(0, 7, 8);
    checker.onReport(1, new ObservedRoundResult(0, false, 0, 7, 0, List.of(1), BOTH), 0);
    checker.onReport(1, new ObservedRoundResult(1, false, 0, 8, 0, BOTH, BOTH), 0);

    assertThat(checker.result().differing()).isOne();
  }

  @Test
  void theLastResultBeforeAKillOrAnEvictionMayDiffer() {
    finishRounds(0, 7, 8, 9, 10, 11);
    finishRounds(1, 7, 0xbad);
    checker.onStart(1, 0);
    checker.onReport(1, new ObservedRoundResult(2, true, 0, 0xbad, 0, BOTH, BOTH), 0);
    checker.onReport(1, new ObservedRoundResult(3, true, 0, 10, 0, BOTH, BOTH), 0);
    checker.onReport(1, new ObservedRoundResult(4, false, 0, 11, 0, BOTH, BOTH), 0);

    assertThat(checker.result().findings()).isEmpty();
    assertThat(checker.result().rejoins()).isEqualTo(2);
  }

  @Test
  void theLastResultOfAWorkerThatLeftCleanlyMustAgree() {
    finishRounds(0, 7, 8, 9);
    finishRounds(1, 7, 0xbad);
    checker.onLeave(1);

    assertThat(checker.result().differing()).isOne();
  }

  @Test
  void aGradientFromDifferentWeightsIsStale() {
    for (int rank : BOTH) {
      checker.onReport(rank, new ObservedRoundResult(0, false, 0, 7, 40 + rank, BOTH, BOTH), 0);
      checker.onLeave(rank);
    }

    assertThat(checker.result().stale()).isOne();
    assertThat(checker.result().findings())
        .containsExactly("round 0: ranks 0 and 1 contributed gradients of different weights");
  }

  @Test
  void aMemberThatSkipsARoundFails() {
    finishRounds(0, 7);
    checker.onReport(0, new ObservedRoundResult(2, false, 0, 9, 0, BOTH, BOTH), 0);

    assertThat(checker.result().findings().get(0)).contains("rank 0 finished round 2 out of turn");
  }

  @Test
  void aStallIsAHang() {
    finishRounds(0, 7);
    finishRounds(1, 7);
    checker.checkForHangs(TIMEOUT.toNanos());

    assertThat(checker.result().hangs()).isOne();
    assertThat(checker.result().findings().get(0)).contains("ranks [0, 1] have finished no round");
  }

  @Test
  void aWorkerThatNeverRejoinsIsHungThoughTheOthersContinue() {
    checker.onStart(1, 0);
    checker.onReport(
        0, new ObservedRoundResult(0, false, 0, 7, 0, List.of(0), List.of(0)), TIMEOUT.toNanos());
    checker.checkForHangs(TIMEOUT.toNanos());

    assertThat(checker.result().findings().get(0)).contains("ranks [1] have finished no round");
  }

  @Test
  void aReportSurvivesEncodingAndParsing() {
    ObservedRoundResult report =
        new ObservedRoundResult(1L << 40, true, 3, 0xffff_ffffL, 9, List.of(), BOTH);

    assertThat(SoakWorker.parseReport(SoakWorker.formatReport(report))).isEqualTo(report);
  }
}
