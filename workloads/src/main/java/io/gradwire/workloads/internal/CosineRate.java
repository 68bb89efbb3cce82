package io.gradwire.workloads.internal;

import ai.djl.training.tracker.Tracker;
import org.nd4j.linalg.schedule.ISchedule;

/** A learning rate that falls from {@code first} to zero along half a cosine. */
public final class CosineRate implements ISchedule, Tracker {
  private final double first;
  private final int steps;

  public CosineRate(double first, int steps) {
    this.first = first;
    this.steps = steps;
  }

  @Override
  public CosineRate clone() {
    return new CosineRate(first, steps);
  }

  /** DJL counts updates from 1. */
  @Override
  public float getNewValue(int update) {
    return (float) valueAt(Math.max(0, update - 1), 0);
  }

  /** Under DL4J the ranks compare it, joiners included. */
  @Override
  public String toString() {
    return "a cosine over " + steps + " steps";
  }

  @Override
  public double valueAt(int iteration, int epoch) {
    return first * (1 + StrictMath.cos(Math.PI * Math.min(iteration, steps) / steps)) / 2;
  }
}
