package io.gradwire.experiments.train.run;

/** The optimizers that {@code train} offers. */
public enum OptimizerKind {
  NESTEROV,
  ADAM
}
