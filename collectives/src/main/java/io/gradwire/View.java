package io.gradwire;

import java.util.List;

/** Who is in the group. Immutable. */
public interface View {
  /** Views are numbered from 1. */
  int number();

  /** The members' ranks, ascending. */
  List<Integer> members();

  /** This worker's place in {@link #members()}. */
  int index();

  /** Whether this worker is the first member: the one to log and to save. */
  default boolean isLeader() {
    return index() == 0;
  }
}
