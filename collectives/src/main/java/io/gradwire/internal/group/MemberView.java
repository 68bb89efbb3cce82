package io.gradwire.internal.group;

import io.gradwire.View;
import java.util.List;

/**
 * The one implementation of {@link View}.
 *
 * @param onLeading runs whenever the program is told that this worker leads
 */
record MemberView(
    int number,
    List<Integer> members,
    int index,
    boolean isJoining,
    boolean leads,
    Runnable onLeading)
    implements View {
  /** The view of a worker that does not lead. */
  static MemberView of(int number, List<Integer> ranks, int rank, boolean joining) {
    return new MemberView(number, ranks, ranks.indexOf(rank), joining, false, () -> {});
  }

  MemberView leading() {
    return leading(() -> {});
  }

  MemberView leading(Runnable listener) {
    return new MemberView(number, members, index, isJoining, true, listener);
  }

  @Override
  public boolean isLeader() {
    if (leads) {
      onLeading.run();
    }
    return leads;
  }
}
