package io.gradwire.workloads.internal.soak;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.workloads.internal.soak.Fault.Kind;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

class PausesTest {
  private final Pauses pauses = new Pauses();

  private void heard(int rank, long atMs, Integer... members) {
    pauses.heard(
        rank,
        new Testimony(0, false, 0, 0, 0, List.of(members), List.of(members)),
        atMs * 1_000_000);
  }

  @Test
  void aPauseIsTheLongestGapOfASurvivorUntilEachHasGoneOnWithoutTheVictim() {
    List.of(0, 1, 2).forEach(rank -> heard(rank, 1000, 0, 1, 2));
    pauses.watch(new Fault(Kind.KILLED, 2, Duration.ZERO, Duration.ZERO));
    heard(0, 1010, 0, 1, 2);
    heard(0, 1200, 0, 1);
    heard(1, 1250, 0, 1);
    List.of(0, 1, 2).forEach(rank -> heard(rank, 9000, 0, 1, 2));
    pauses.finish();

    assertThat(pauses.after(Kind.KILLED)).isEqualTo(new Pauses.Summary(1, 250, 250));
    assertThat(pauses.after(Kind.TERMINATED).count()).isZero();
  }
}
