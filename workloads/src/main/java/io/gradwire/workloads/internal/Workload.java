package io.gradwire.workloads.internal;

import io.gradwire.workloads.internal.data.Examples;

/** The data of a training run, and the kind of network that learns it. */
public interface Workload {
  Examples train();

  Examples test();

  /** The data and the network, for a report. */
  String description();

  /** What must be the same on every rank, in words. */
  String fingerprint();

  /** Of the whole network, however it is split. */
  long parameters();

  /** How many values of one example pass from a stage to the next. */
  long activations();

  /** Makes the network, or a rank's stage of it, with the first weights of the plan's seed. */
  Network network(TrainingPlan plan, int rank);
}
