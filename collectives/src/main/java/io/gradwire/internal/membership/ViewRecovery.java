package io.gradwire.internal.membership;

import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.membership.MemberRecord.Role;
import java.util.Comparator;
import java.util.Objects;

/** Rebuilds a group's view from its members, for a coordinator that has lost its view store. */
final class ViewRecovery {
  private final GroupState state;
  private final ViewSequencer viewSequencer;

  ViewRecovery(GroupState state, ViewSequencer viewSequencer) {
    this.state = state;
    this.viewSequencer = viewSequencer;
  }

  /** Registers a worker that claims to be in a view, and asks it for that view. */
  void requestView(Coordinator.Client client, CoordinatorMessage.Join join) {
    state.connect(state.addRecord(join.memberInfo(), Role.RECOVERING), client, join);
    state.groupConfig = join.groupConfig();
  }

  /**
   * Adopts the newest view that any worker has reported, once all members of that view have
   * reported. A majority is not enough: one of the rest may have a newer view, and then two groups
   * would continue.
   */
  void onReportedView(MemberRecord reporter, MembershipView reportedView) {
    reporter.reportedView = reportedView;
    MembershipView newest =
        state.records().stream()
            .map(record -> record.reportedView)
            .filter(Objects::nonNull)
            .max(Comparator.comparingInt(MembershipView::number))
            .orElseThrow();
    for (MemberInfo member : newest.members()) {
      MemberRecord record = state.recordOf(member.incarnation());
      if (record == null
          || record.reportedView == null
          || !record.memberInfo.key().equals(member.key())) {
        return;
      }
    }
    viewSequencer.resume(viewSequencer.store(newest));
    evictAll(Role.RECOVERING, "the group went on without it");
    evictAll(Role.WAITING, "a group is running already");
    viewSequencer.scheduleViewChange();
    viewSequencer.announce(newest);
  }

  private void evictAll(Role role, String reason) {
    state.records(role).forEach(record -> state.remove(record, Decision.EVICTED, reason));
  }
}
