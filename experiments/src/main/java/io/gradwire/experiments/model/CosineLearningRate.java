package io.gradwire.experiments.model;

import ai.djl.training.tracker.Tracker;
import org.nd4j.linalg.schedule.ISchedule;

/**
 * A learning rate that decays from {@code initialRate} to zero along half a cosine, for DL4J and
 * DJL.
 */
public final class CosineLearningRate implements ISchedule, Tracker {
  private final double initialRate;
  private final int steps;

  public CosineLearningRate(double initialRate, int steps) {
    this.initialRate = initialRate;
    this.steps = steps;
  }

  @Override
  public CosineLearningRate clone() {
    return new CosineLearningRate(initialRate, steps);
  }

  /** DJL counts updates from 1. */
  @Override
  public float getNewValue(int update) {
    return (float) valueAt(Math.max(0, update - 1), 0);
  }

  /** Under DL4J, all ranks and joiners compare this text to check that their schedules match. */
  @Override
  public String toString() {
    return "a cosine over " + steps + " steps";
  }

  @Override
  public double valueAt(int iteration, int epoch) {
    return initialRate * (1 + StrictMath.cos(Math.PI * Math.min(iteration, steps) / steps)) / 2;
  }
}
