package io.gradwire.experiments.train.run;

/** The optimizers of the demo models. */
public enum OptimizerKind {
  /**
   * SGD with momentum, in Nesterov's form under DL4J. DJL's PyTorch engine has only the plain form.
   */
  NESTEROV,
  ADAM,
  /** Adam with decoupled weight decay. */
  ADAMW;

  public static final double MOMENTUM = 0.9;
  public static final double WEIGHT_DECAY = 0.1;
}
