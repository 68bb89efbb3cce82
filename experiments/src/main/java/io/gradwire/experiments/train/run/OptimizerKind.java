package io.gradwire.experiments.train.run;

import io.gradwire.experiments.data.ClassificationTask;
import org.nd4j.linalg.learning.config.Adam;
import org.nd4j.linalg.learning.config.IUpdater;
import org.nd4j.linalg.learning.config.Nesterovs;
import org.nd4j.linalg.schedule.ISchedule;

/** The optimizers that {@code train} offers. */
public enum OptimizerKind {
  NESTEROV,
  ADAM;

  private static final double MOMENTUM = 0.9;

  /** The initial learning rate when the user gives none. */
  public double defaultRate(ClassificationTask task) {
    return this == ADAM ? Adam.DEFAULT_ADAM_LEARNING_RATE : task.learningRate();
  }

  public IUpdater updater(ISchedule rate) {
    return this == ADAM ? new Adam(rate) : new Nesterovs(rate, MOMENTUM);
  }
}
