package io.gradwire.experiments.soak;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.experiments.invariants.ObservedRoundResult;
import io.gradwire.experiments.soak.SoakFault.Kind;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

class FaultPauseRecorderTest {
  private final FaultPauseRecorder pauses = new FaultPauseRecorder();

  private void reportRound(int rank, long atMs, Integer... members) {
    pauses.onReport(
        rank,
        new ObservedRoundResult(0, false, 0, 0, 0, List.of(members), List.of(members)),
        atMs * 1_000_000);
  }

  @Test
  void aPauseIsTheLongestGapUntilEverySurvivorFinishesARoundWithoutTheLostWorker() {
    List.of(0, 1, 2).forEach(rank -> reportRound(rank, 1000, 0, 1, 2));
    pauses.startMeasuring(new SoakFault(Kind.KILLED, 2, Duration.ZERO, Duration.ZERO));
    reportRound(0, 1010, 0, 1, 2);
    reportRound(0, 1200, 0, 1);
    reportRound(1, 1250, 0, 1);
    List.of(0, 1, 2).forEach(rank -> reportRound(rank, 9000, 0, 1, 2));
    pauses.finish();

    assertThat(pauses.summaryOf(Kind.KILLED))
        .isEqualTo(new FaultPauseRecorder.Summary(1, 250, 250));
    assertThat(pauses.summaryOf(Kind.TERMINATED).count()).isZero();
  }
}
