package io.gradwire.experiments.invariants;

import static org.assertj.core.api.Assertions.assertThat;

import io.gradwire.training.internal.checkpoint.CheckpointFileName;
import io.gradwire.training.internal.checkpoint.CheckpointId;
import io.gradwire.training.internal.checkpoint.RunAttempt;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;

class CheckpointLossDetectorTest {
  private final CheckpointLossDetector detector = new CheckpointLossDetector();
  private final Map<Integer, Set<CheckpointFileName>> folders =
      Map.of(0, new HashSet<>(), 1, new HashSet<>());

  private CheckpointFileName write(long step, int rank) {
    CheckpointFileName file = new CheckpointId(new RunAttempt(1, 1, 1), step, 2).file(rank);
    folders.get(rank).add(file);
    return file;
  }

  @Test
  void aCompleteCheckpointMayBeDeletedOnlyOnceALaterOneIsComplete() {
    CheckpointFileName first = write(1, 0);
    write(1, 1);
    assertThat(detector.findLoss(folders)).isEmpty();
    detector.inferComplete(folders);

    CheckpointFileName second = write(2, 0);
    write(2, 1);
    folders.get(0).remove(first);
    assertThat(detector.findLoss(folders)).isEmpty();
    detector.inferComplete(folders);
    assertThat(detector.completedCount()).isEqualTo(2);

    write(3, 0);
    folders.get(0).remove(second);
    assertThat(detector.findLoss(folders)).contains("the complete checkpoint of round 2 is lost");
  }

  @Test
  void aCheckpointThatLostAFileBeforeItsLastWasWrittenIsLost() {
    write(1, 1);
    detector.onComplete(1);

    assertThat(detector.findLoss(folders)).isPresent();
  }
}
