package io.gradwire.internal.membership;

import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.membership.CoordinatorMessage.LinkReport;
import io.gradwire.internal.membership.CoordinatorMessage.Progress;
import io.gradwire.internal.membership.CoordinatorMessage.WorkerState;
import io.gradwire.internal.membership.CoordinatorMessage.WorkerStatus;
import org.jspecify.annotations.Nullable;

/** The coordinator's record of one incarnation of a worker. */
final class MemberRecord {
  /** The worker's state in the group. */
  enum Role {
    /** Waits for the group to form. */
    WAITING,
    /** Claims to be in a group of which the coordinator has no record. */
    RECOVERING,
    /** Is catching up with a running group. */
    JOINER,
    /** Has caught up, and will be in the next view. */
    CAUGHT_UP,
    MEMBER,
    /** Has left, and is handing over its residuals. */
    LEAVING,
    /** Has left or been replaced, but stays in the view until a new one is issued. */
    RETIRED
  }

  final MemberInfo memberInfo;
  Role role;
  Coordinator.@Nullable Client client;

  /** When the worker last sent a message or disconnected. */
  long lastSeenNs;

  /** The worker's peer timeout, or 0 until it has connected. */
  long timeoutNs;

  /** The worker's node, once it has connected, if it can be elected. */
  long node = NodeContact.NO_NODE;

  Progress progress = Progress.NONE;
  @Nullable LinkReport linkReport;

  /** When the list of gone members in the worker's link report last changed. */
  long goneReportedNs;

  /** How many members that were not silent have been evicted on this worker's report alone. */
  int evictionsCaused;

  @Nullable MembershipView reportedView;

  /** Whether the worker's key has been revoked. */
  boolean keyRevoked;

  /** The first view that included the worker, as far as this coordinator knows. */
  int firstView;

  MemberRecord(MemberInfo memberInfo, Role role, long nowNs) {
    this.memberInfo = memberInfo;
    this.role = role;
    lastSeenNs = nowNs;
  }

  int rank() {
    return memberInfo.rank();
  }

  void onLinkReport(LinkReport report, long nowNs) {
    if (linkReport == null
        || linkReport.view() != report.view()
        || !linkReport.gone().equals(report.gone())) {
      goneReportedNs = nowNs;
    }
    linkReport = report;
  }

  /**
   * Whether the worker seems to be cut off from the coordinator. Workers send at least four
   * heartbeats in a timeout.
   */
  boolean isSilent(long nowNs) {
    return client == null || nowNs - lastSeenNs > timeoutNs / 2;
  }

  boolean isAbsentFor(long timeNs, long nowNs) {
    return client == null && nowNs - lastSeenNs >= timeNs;
  }

  void send(CoordinatorMessage message) {
    if (client != null) {
      client.send(message);
    }
  }

  /** Sends a final reply, and closes the worker's connection. */
  void reject(Decision decision, String reason) {
    if (client != null) {
      client.reject(decision, reason);
      client = null;
    }
  }

  WorkerStatus toStatus(long nowNs) {
    WorkerState state =
        switch (role) {
          case WAITING, RECOVERING -> WorkerState.WAITING;
          case JOINER, CAUGHT_UP -> WorkerState.JOINING;
          case LEAVING -> WorkerState.LEAVING;
          case RETIRED -> WorkerState.LEFT;
          case MEMBER -> isSilent(nowNs) ? WorkerState.SILENT : WorkerState.MEMBER;
        };
    return new WorkerStatus(memberInfo, state, progress);
  }
}
