package io.gradwire.workloads.internal;

import io.gradwire.workloads.internal.data.Task;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.schedule.ISchedule;

/** What a network trains with. */
public enum Optimizer {
  NESTEROV,
  ADAM;

  private static final double MOMENTUM = 0.9;

  /** The first rate, unless one is given. */
  public double usualRate(Task task) {
    return this == ADAM ? Adam.DEFAULT_ADAM_LEARNING_RATE : task.rate();
  }

  IUpdater updater(ISchedule rate) {
    return this == ADAM ? new Adam(rate) : new Nesterovs(rate, MOMENTUM);
  }
}
