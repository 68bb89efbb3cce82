package io.gradwire;

import java.util.List;

/**
 * The members of the group's latest round. Between the same two calls, all members see the same
 * view. Immutable. Do not implement this interface; later versions add methods.
 */
public interface View {
  /** The view's number, counted from 1. */
  int number();

  /** The members' ranks, ascending. */
  List<Integer> members();

  /** This worker's index in {@link #members()}. */
  int index();

  /**
   * Whether this worker has yet to join the running group, which it does at its next {@linkplain
   * Communicator#joinPoint join point}. Until then, {@link #members()} lists the group's members
   * plus this worker.
   */
  boolean isJoining();

  /**
   * Whether this worker has been a member for longest, which makes it the one to log and to export
   * the model. That is rank 0 until rank 0 is lost. A worker that is joining, or whose weights are
   * {@linkplain GradientReducer#markWeightsCurrent stale}, never leads.
   *
   * <p>A leader that asks this after its last round and then closes has finished the job. A replica
   * that joined in a later epoch and counts its own epochs does not train on by itself after that,
   * but fails. Any other worker that trains on takes the lead.
   *
   * <p>Ask where you export, after the last step. If a leader is lost, and the next was told false
   * here and has made no step since, nobody has exported, so {@code gradwire launch} fails the job.
   */
  boolean isLeader();
}
