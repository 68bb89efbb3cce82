package io.gradwire.internal.group;

import io.gradwire.View;
import java.util.List;
import java.util.function.Consumer;

/**
 * The one implementation of {@link View}.
 *
 * @param onAnswer hears each answer that {@link #isLeader} gives the program
 */
record DefaultView(
    int number,
    List<Integer> members,
    int index,
    boolean isJoining,
    boolean leads,
    Consumer<Boolean> onAnswer)
    implements View {
  /** Returns the view of a worker that is not the leader. */
  static DefaultView of(int number, List<Integer> ranks, int rank, boolean joining) {
    return new DefaultView(number, ranks, ranks.indexOf(rank), joining, false, leads -> {});
  }

  DefaultView asLeader() {
    return withLead(true, onAnswer);
  }

  DefaultView withLead(boolean isLeader, Consumer<Boolean> listener) {
    return new DefaultView(number, members, index, isJoining, isLeader, listener);
  }

  @Override
  public boolean isLeader() {
    onAnswer.accept(leads);
    return leads;
  }

  @Override
  public String toString() {
    return "view " + number + " of ranks " + members + (isJoining ? ", joining" : "");
  }
}
