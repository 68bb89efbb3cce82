package io.gradwire.internal.protocol;

import io.gradwire.internal.membership.ProtocolConfig;
import io.gradwire.internal.wire.ProtocolEnvironment;
import java.util.HashSet;
import java.util.List;
import java.util.Set;

/**
 * The ranks of a sub-group that have just joined its parent. Such a worker is in the same step as
 * the members, so the sub-group waits for it at its next join point, up to the peer timeout. If the
 * members went on, they would wait for the worker in the parent while it waited for them here.
 */
public final class ExpectedJoiners {
  private final ProtocolConfig config;
  private final ProtocolEnvironment environment;
  private final Set<Integer> atNextJoinPoint = new HashSet<>();
  private List<Integer> inThisRound = List.of();
  private long deadlineNs;

  ExpectedJoiners(ProtocolConfig config, ProtocolEnvironment environment) {
    this.config = config;
    this.environment = environment;
  }

  /** Takes the ranks in the parent that have joined it. Any thread may call this method. */
  public synchronized void onJoinedParent(List<Integer> parentRanks) {
    List<Integer> listed = config.groupConfig().ranks();
    parentRanks.stream()
        .filter(listed::contains)
        .map(listed::indexOf)
        .forEach(atNextJoinPoint::add);
  }

  synchronized void onRoundBegun(boolean isJoinPoint) {
    inThisRound = List.of();
    if (isJoinPoint && !atNextJoinPoint.isEmpty()) {
      inThisRound = List.copyOf(atNextJoinPoint);
      atNextJoinPoint.clear();
      deadlineNs = environment.nowNs() + config.peerTimeoutNs();
    }
  }

  /** Starts the wait again, since this rank is still being sent its state. */
  synchronized void onSendingState(int rank) {
    if (inThisRound.contains(rank)) {
      deadlineNs = environment.nowNs() + config.peerTimeoutNs();
    }
  }

  /** Whether the running round should wait for a rank that is not among these members. */
  synchronized boolean isAnyMissingFrom(List<Integer> members) {
    return !members.containsAll(inThisRound) && environment.nowNs() < deadlineNs;
  }
}
