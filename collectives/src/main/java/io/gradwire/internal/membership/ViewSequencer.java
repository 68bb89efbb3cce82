package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.membership.CoordinatorMessage.ViewUpdate;
import io.gradwire.internal.membership.MemberRecord.Role;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;

/**
 * Issues one group's views in order, from the first until the group ends. Part of a {@link
 * GroupCoordinator}.
 */
final class ViewSequencer {
  /** How long link reports are collected, so that one fault causes only one view change. */
  private static final long REPORT_WINDOW_NS = 50_000_000;

  private final CoordinatorGroupState state;
  private final Consumer<ViewStore.Entry> persist;

  /** The ranks that were evicted while silent, and have not been members since. */
  private final Set<Integer> evictedWhileSilent = new HashSet<>();

  /** For each rank, the last incarnation that was in a view of the running group. */
  private final Map<Integer, Long> lastIncarnations = new HashMap<>();

  /** The ranks that the newest group has lost, or that joined it while it ran. */
  private final Set<Integer> lostOrLateRanks = new HashSet<>();

  private long changeAtNs = CoordinatorGroupState.NEVER;

  ViewSequencer(CoordinatorGroupState state, Consumer<ViewStore.Entry> persist) {
    this.state = state;
    this.persist = persist;
  }

  /** Continues from a view that was issued before this coordinator started. */
  void resume(ViewStore.Entry entry) {
    state.hasHistory = true;
    if (!entry.membershipView().members().isEmpty()) {
      state.groupConfig = entry.groupConfig();
      state.currentView = entry.membershipView();
      for (MemberInfo member : entry.membershipView().members()) {
        MemberRecord record = state.recordOf(member.incarnation());
        (record == null ? state.addRecord(member, Role.MEMBER) : record).role = Role.MEMBER;
        lastIncarnations.put(member.rank(), member.incarnation());
      }
    }
  }

  void retire(MemberRecord record, Role role) {
    record.role = role;
    state.hasPendingUpdate = true;
    scheduleViewChange();
    if (state.records(Role.MEMBER).isEmpty()) {
      endGroup();
    }
  }

  /** Schedules a view change for when the other reports of the same fault will have arrived. */
  void scheduleViewChange() {
    changeAtNs = Math.min(changeAtNs, state.nowNs + REPORT_WINDOW_NS);
  }

  void scheduleViewChangeNow() {
    changeAtNs = state.nowNs;
  }

  void changeViewIfDue() {
    if (changeAtNs > state.nowNs) {
      return;
    }
    changeAtNs = CoordinatorGroupState.NEVER;
    MembershipView old = state.currentView;
    if (old == null || !requireNonNull(state.groupConfig).isElastic()) {
      return;
    }
    List<MemberRecord> staying = new ArrayList<>();
    for (MemberInfo member : old.members()) {
      MemberRecord record = requireNonNull(state.recordOf(member.incarnation()));
      if (record.role == Role.MEMBER) {
        staying.add(record);
      }
    }
    Set<Integer> evicted =
        EvictionPolicy.choose(staying, old.number(), state.hostRank(), state.nowNs);
    staying.removeIf(record -> evicted.contains(record.rank()));
    if (EvictionPolicy.awaitsEvidence(staying, old.number())) {
      scheduleViewChange();
    }
    List<MemberRecord> caughtUp = state.records(Role.CAUGHT_UP);
    if (staying.isEmpty()) {
      endGroup();
    } else if (staying.size() < old.members().size() || !caughtUp.isEmpty()) {
      staying.addAll(caughtUp);
      issueView(old.number() + 1, staying);
    }
  }

  /**
   * Stores the view before announcing it. Otherwise a restarted coordinator could issue the same
   * number with other members.
   */
  void issueView(int view, List<MemberRecord> members) {
    MembershipView next =
        new MembershipView(view, members.stream().map(record -> record.memberInfo).toList());
    store(next);
    if (state.currentView == null) {
      state.forgetLeader();
      lostOrLateRanks.clear();
    }
    state.currentView = next;
    state.hasHistory = true;
    state.lastRejection = "";
    for (MemberRecord record : state.records()) {
      if (members.contains(record) ? record.role == Role.CAUGHT_UP : record.role == Role.MEMBER) {
        lostOrLateRanks.add(record.rank());
      }
      if (members.contains(record)) {
        record.firstView = record.role == Role.MEMBER ? record.firstView : view;
        record.role = Role.MEMBER;
        evictedWhileSilent.remove(record.rank());
        lastIncarnations.put(record.rank(), record.memberInfo.incarnation());
      } else if (record.role != Role.JOINER && record.role != Role.LEAVING) {
        if (record.role == Role.MEMBER && record.isSilent(state.nowNs)) {
          evictedWhileSilent.add(record.rank());
        }
        state.remove(record, Decision.EVICTED, "the others lost their links to it");
      }
    }
    announce(next);
  }

  ViewStore.Entry store(MembershipView view) {
    ViewStore.Entry entry = new ViewStore.Entry(requireNonNull(state.groupConfig), view);
    persist.accept(entry);
    return entry;
  }

  void announce(MembershipView view) {
    ViewUpdate update = new ViewUpdate(view, state.waitingList());
    state.hasPendingUpdate = false;
    state.records().forEach(record -> record.send(update));
  }

  void endGroup() {
    store(new MembershipView(requireNonNull(state.currentView).number(), List.of()));
    state.currentView = null;
    state.stalledSinceNs = CoordinatorGroupState.NEVER;
    lastIncarnations.clear();
    state
        .records()
        .forEach(record -> state.remove(record, Decision.EVICTED, "the group has ended"));
  }

  /** Whether a worker of this rank may be a restart that has missed the end of a finished job. */
  boolean mayBeLateRestart(int rank) {
    return state.leader.finishedJob()
        && state.leader.rank() != rank
        && lostOrLateRanks.contains(rank);
  }

  boolean hasEvicted(int rank) {
    return evictedWhileSilent.contains(rank);
  }

  /** Whether this was the last incarnation of its rank to be a member of the running group. */
  boolean wasLatestMember(long incarnation) {
    return lastIncarnations.containsValue(incarnation);
  }
}
