package io.gradwire.workloads.internal;

/**
 * How good the weights were after a step, and what it had cost to get there.
 *
 * @param seconds since the run's first step began, on the worker that took longest
 * @param bytes all that a worker had written to its sockets, as a mean
 */
public record CurvePoint(long step, double seconds, double bytes, double accuracy, double loss) {}
