package io.gradwire;

/**
 * How an all-reduce or a reduce-scatter combines the members' elements. Later versions may add
 * constants.
 */
public enum ReduceOp {
  SUM,
  MEAN,
  MIN,
  MAX
}
