package io.gradwire.experiments.train.run;

/**
 * A point on a learning curve: the test metrics after a step, and the time and bytes spent so far.
 *
 * @param seconds the time since the run's first step began, on the slowest worker
 * @param bytes the mean of the total bytes that each worker had written to its sockets
 */
public record LearningCurvePoint(
    long step, double seconds, long bytes, double testAccuracy, double testLoss) {}
