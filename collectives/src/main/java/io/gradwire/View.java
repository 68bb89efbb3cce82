package io.gradwire;

import java.util.List;

/**
 * Who was in the group's latest round. Between the same two calls, all members see the same.
 * Immutable. Do not implement this interface; later versions add methods.
 */
public interface View {
  /** Views are numbered from 1. */
  int number();

  /** The members' ranks, ascending. */
  List<Integer> members();

  /** This worker's place in {@link #members()}. */
  int index();

  /**
   * Whether this worker is on its way into a running group, which it enters with its next call.
   * Until then, the members are the group's as they would be with it.
   */
  boolean isJoining();

  /** Whether this worker is the first member, and not joining: the one to log and to save. */
  default boolean isLeader() {
    return index() == 0 && !isJoining();
  }
}
