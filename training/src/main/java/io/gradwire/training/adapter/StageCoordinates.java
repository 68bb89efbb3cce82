package io.gradwire.training.adapter;

import java.util.Locale;

/** A worker's position in a pipeline: which stage of which replica it runs. Immutable. */
public final class StageCoordinates {
  private final int rank;
  private final int size;
  private final int stages;

  private StageCoordinates(int rank, int size, int stages) {
    this.rank = rank;
    this.size = size;
    this.stages = stages;
  }

  /**
   * The position of a rank in a world. Consecutive ranks run the stages of one replica.
   *
   * @throws IllegalArgumentException unless the size is a multiple of the number of stages
   */
  public static StageCoordinates of(int rank, int size, int stages) {
    if (size % stages != 0) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "%d workers cannot run %d stages; start a multiple of %d",
              size,
              stages,
              stages));
    }
    return new StageCoordinates(rank, size, stages);
  }

  /** This worker's stage, from 0. */
  public int stage() {
    return rank % stages;
  }

  public int stages() {
    return stages;
  }

  /** Which copy of the whole model this worker belongs to, from 0. */
  public int replica() {
    return rank / stages;
  }

  public int replicas() {
    return size / stages;
  }

  public boolean isFirst() {
    return stage() == 0;
  }

  public boolean isLast() {
    return stage() == stages - 1;
  }

  @Override
  public String toString() {
    return "stage " + stage() + (replicas() > 1 ? " of replica " + replica() : "");
  }
}
