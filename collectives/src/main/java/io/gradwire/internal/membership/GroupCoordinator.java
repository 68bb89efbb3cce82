package io.gradwire.internal.membership;

import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.membership.CoordinatorMessage.Join;
import io.gradwire.internal.membership.CoordinatorMessage.Leave;
import io.gradwire.internal.membership.CoordinatorMessage.LinkReport;
import io.gradwire.internal.membership.CoordinatorMessage.Progress;
import io.gradwire.internal.membership.CoordinatorMessage.ReadyToJoin;
import io.gradwire.internal.membership.CoordinatorMessage.ViewUpdate;
import io.gradwire.internal.membership.MemberRecord.Role;
import java.util.Comparator;
import java.util.Locale;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.IntPredicate;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * The part of a {@link Coordinator} that serves one group: the world, or a sub-group. It routes the
 * workers' messages to admission and view sequencing, and rebuilds the view from the members if the
 * view store is lost.
 */
final class GroupCoordinator {
  final CoordinatorGroupState state = new CoordinatorGroupState();
  final ViewSequencer viewSequencer;
  final AdmissionController admission;

  private final Predicate<MemberInfo> allowed;

  /**
   * Starts with no running group.
   *
   * @param embeddedConfig the world's config if the coordinator runs in a worker and serves only
   *     that world; otherwise null
   * @param persist stores a view, and returns once it is durable
   * @param expected whether a rank is worth waiting for, when the group could form without it
   * @param allowed whether a worker's key may hold its rank
   */
  GroupCoordinator(
      @Nullable AgreedGroupSettings embeddedConfig,
      Consumer<ViewStore.Entry> persist,
      IntPredicate expected,
      Predicate<MemberInfo> allowed) {
    this.allowed = allowed;
    boolean embedded = embeddedConfig != null;
    state.groupConfig = embeddedConfig;
    state.hasHistory = embedded;
    viewSequencer = new ViewSequencer(state, persist);
    admission = new AdmissionController(state, viewSequencer, embedded, expected, allowed);
  }

  boolean isRunning() {
    return state.currentView != null;
  }

  void onJoin(Client client, Join join) {
    MemberRecord record = state.recordOf(join.memberInfo().incarnation());
    String failure = admission.failure();
    if (failure != null) {
      client.reject(Decision.REFUSED, failure);
    } else if (record != null && !record.memberInfo.key().equals(join.memberInfo().key())) {
      client.reject(
          Decision.REFUSED,
          "this worker poses as " + record.memberInfo + ", which has another key");
    } else if (record != null && record.role != Role.RETIRED) {
      state.connect(record, client, join);
    } else if (join.view() > 0 && !state.hasHistory) {
      // The worker is in a view of which there is no record. Connecting asks it for that view.
      state.connect(state.addRecord(join.memberInfo(), Role.RECOVERING), client, join);
      state.groupConfig = join.groupConfig();
    } else if (join.reconnecting()) {
      // The worker may have been added to a view and removed again without learning of either. Each
      // incarnation is admitted only once, since the members have dropped their state for it.
      client.reject(Decision.EVICTED, "the group went on without it");
    } else {
      admission.admitOrReject(client, join);
    }
  }

  void onMessage(Client client, CoordinatorMessage message) {
    MemberRecord record = state.recordOf(client);
    if (record == null) {
      return;
    }
    record.lastSeenNs = state.nowNs;
    if (message instanceof Progress progress) {
      record.progress = progress;
      if (record.role == Role.MEMBER) {
        state.noteLeader(record.rank(), progress.leader());
      }
    } else if (message instanceof LinkReport linkReport) {
      record.onLinkReport(linkReport, state.nowNs);
      if (!linkReport.gone().isEmpty() || !linkReport.lost().isEmpty()) {
        viewSequencer.scheduleViewChange();
      }
    } else if (message instanceof ReadyToJoin && record.role == Role.JOINER) {
      record.role = Role.CAUGHT_UP;
      viewSequencer.scheduleViewChangeNow();
    } else if (message instanceof Leave leave && record.role == Role.MEMBER) {
      state.noteLeader(record.rank(), leave.leader());
      viewSequencer.retire(record, leave.handsOver() ? Role.LEAVING : Role.RETIRED);
    } else if (message instanceof ViewUpdate view && record.role == Role.RECOVERING) {
      recoverView(record, view.membershipView());
    }
  }

  /**
   * Adopts the newest view that any worker has reported, once all members of that view have
   * reported. A majority is not enough: one of the rest may have a newer view, and then two groups
   * would continue.
   */
  private void recoverView(MemberRecord reporter, MembershipView reportedView) {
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

  /** Removes the workers whose keys are no longer allowed to hold their ranks. */
  void evictRevokedKeys() {
    for (MemberRecord record : state.records()) {
      if (record.keyRevoked || allowed.test(record.memberInfo)) {
        continue;
      }
      String reason =
          String.format(
              Locale.ROOT,
              "does not allow the key %s any more; it was removed from the allow-list, or from that"
                  + " rank",
              record.memberInfo.key());
      if (state.isInView(record)) {
        record.keyRevoked = true;
        record.reject(Decision.REVOKED, reason);
        viewSequencer.retire(record, Role.RETIRED);
      } else {
        state.remove(record, Decision.REVOKED, reason);
        state.hasPendingUpdate = true;
      }
    }
  }

  void tick() {
    state.nowNs += Coordinator.TICK_NS;
    admission.formIfDue();
    viewSequencer.changeViewIfDue();
    state.sendPendingUpdate();
  }
}
