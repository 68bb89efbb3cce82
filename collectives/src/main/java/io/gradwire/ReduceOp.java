package io.gradwire;

/** How an all-reduce combines the members' elements. */
public enum ReduceOp {
  SUM,
  MEAN,
  MIN,
  MAX
}
