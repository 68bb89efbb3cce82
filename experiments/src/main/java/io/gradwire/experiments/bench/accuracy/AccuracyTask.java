package io.gradwire.experiments.bench.accuracy;

import io.gradwire.experiments.train.run.OptimizerKind;
import java.util.Locale;

/** The tasks of {@code bench accuracy}, each with the settings that dense training starts from. */
enum AccuracyTask {
  /** A transformer of 133,000 weights over the bytes of a dictionary. */
  GPT(800, 8, OptimizerKind.ADAM, 0.012, 0.2),
  /** The same with 1.3 million weights. */
  GPT_LARGE(800, 8, OptimizerKind.ADAM, 0.004, 0.2),
  /** The small transformer, trained on the dictionary, continues on WordNet's definitions. */
  FINETUNE(96, 8, OptimizerKind.ADAM, 0.002, 0.03),
  /** A CNN with batch norm on images, for one epoch of three workers. */
  CNN(312, 64, OptimizerKind.ADAM, 0.002, 0.03),
  /** A new last layer on the frozen body of an MLP that has learned half of the classes. */
  HEAD(96, 32, OptimizerKind.ADAM, 0.01, 0.03),
  /** The MLP of {@code train} on images. */
  FASHION(1200, 64, OptimizerKind.NESTEROV, 0.001, 0.03),
  /** The MLP of {@code train} on WordNet. */
  WORDNET(800, 64, OptimizerKind.NESTEROV, 0.001, 0.2),
  /** The MLP on images, where half of the workers hold five classes and the rest the other five. */
  SPLIT(800, 64, OptimizerKind.NESTEROV, 0.001, 0.03);

  final int steps;

  /** The examples of one worker in a step. */
  final int batch;

  final OptimizerKind optimizer;
  private final double adamRate;
  private final double sgdRate;

  AccuracyTask(int steps, int batch, OptimizerKind optimizer, double adamRate, double sgdRate) {
    this.steps = steps;
    this.batch = batch;
    this.optimizer = optimizer;
    this.adamRate = adamRate;
    this.sgdRate = sgdRate;
  }

  /** The learning rate at which the search for the best one starts. */
  double firstRate(OptimizerKind chosen) {
    return chosen == OptimizerKind.NESTEROV ? sgdRate : adamRate;
  }

  /** Short runs keep their learning rate, so that no schedule hides how far a method lags. */
  boolean hasConstantRate() {
    return this == FINETUNE || this == CNN || this == HEAD;
  }

  /** Whether runs are compared by their loss, and not by their accuracy. */
  boolean isLanguageModel() {
    return this == GPT || this == GPT_LARGE || this == FINETUNE;
  }

  /** Whether N dense workers compute what one worker does on N times the batch. */
  boolean allowsOneLargeBatch() {
    return this != CNN && this != SPLIT;
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT).replace('_', '-');
  }
}
