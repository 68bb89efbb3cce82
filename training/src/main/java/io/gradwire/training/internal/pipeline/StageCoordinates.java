package io.gradwire.training.internal.pipeline;

import java.util.List;
import java.util.Locale;
import java.util.stream.IntStream;

/** A worker's position in a pipeline: which stage of which replica it runs. */
public record StageCoordinates(int stage, int stages, int replica, int replicas) {
  static StageCoordinates of(int rank, int size, int stages) {
    if (size % stages != 0) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%d workers cannot run %d stages; start a multiple of %d",
              size,
              stages,
              stages));
    }
    return new StageCoordinates(rank % stages, stages, rank / stages, size / stages);
  }

  public boolean isFirst() {
    return stage == 0;
  }

  public boolean isLast() {
    return stage == stages - 1;
  }

  /** The ranks of this replica's stages. */
  List<Integer> replicaStageRanks() {
    return IntStream.range(0, stages).mapToObj(each -> replica * stages + each).toList();
  }

  /** The ranks of this stage's replicas. */
  List<Integer> stageReplicaRanks() {
    return IntStream.range(0, replicas).mapToObj(each -> each * stages + stage).toList();
  }

  @Override
  public String toString() {
    return "stage " + stage + (replicas > 1 ? " of replica " + replica : "");
  }
}
