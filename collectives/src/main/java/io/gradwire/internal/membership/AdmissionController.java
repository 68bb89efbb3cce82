package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.membership.CoordinatorMessage.Join;
import io.gradwire.internal.membership.MemberRecord.Role;
import io.gradwire.internal.settings.WorkerSettings;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.function.IntPredicate;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * Assigns ranks to the new workers of one group, and forms the group when enough have connected.
 * Part of a {@link GroupCoordinator}.
 */
final class AdmissionController {
  /**
   * How long an elastic world that has its minimum of workers waits for one more, unless half the
   * join timeout is shorter.
   */
  private static final long FORMATION_WAIT_NS = 10_000_000_000L;

  private static final String ONLY_LATE_RESTARTS =
      "the last job has finished, so workers that it had lost do not start another by themselves;"
          + " to run a new job, start its other ranks too or restart the coordinator";

  private final CoordinatorGroupState state;
  private final ViewSequencer viewSequencer;

  /** Whether the coordinator runs in a worker, and serves one group with rank 0's config. */
  private final boolean embedded;

  /** Whether a rank is worth waiting for. */
  private final IntPredicate expected;

  private final Predicate<MemberInfo> allowed;
  private boolean formsGroups = true;
  private long formAtNs = CoordinatorGroupState.NEVER;
  private @Nullable String failure;

  private int requiredFounders;
  private String whyRequired = "";

  AdmissionController(
      CoordinatorGroupState state,
      ViewSequencer viewSequencer,
      boolean embedded,
      IntPredicate expected,
      Predicate<MemberInfo> allowed) {
    this.allowed = allowed;
    this.state = state;
    this.viewSequencer = viewSequencer;
    this.embedded = embedded;
    this.expected = expected;
  }

  /** Returns why no more workers are admitted, or null. */
  @Nullable String failure() {
    return failure;
  }

  /**
   * Admits a worker that asks to join for the first time, or sends it the reason for rejecting it.
   */
  void admitOrReject(Client client, Join join) {
    MemberInfo memberInfo = join.memberInfo();
    List<Integer> ranks =
        (memberInfo.rank() == WorkerSettings.ANY_RANK
                ? IntStream.range(0, join.groupConfig().size())
                : IntStream.of(memberInfo.rank()))
            .filter(rank -> allowed.test(memberInfo.withRank(rank)))
            .boxed()
            .toList();
    if (ranks.isEmpty()) {
      String reason =
          String.format(
              Locale.ROOT,
              "the allow-list does not give the key %s the place of %s; set its RANK, or correct"
                  + " its rank= there",
              memberInfo.key(),
              memberInfo);
      client.reject(Decision.REFUSED, reason);
      recordRejection(reason);
      return;
    }
    removeDeadMembers(join);
    if (!embedded && state.isEmpty()) {
      state.groupConfig = join.groupConfig();
    }
    AgreedGroupSettings groupConfig = requireNonNull(state.groupConfig);
    int rank =
        state.freeRanks().stream()
            .filter(ranks::contains)
            // Only rank 0 listens at the job's address, so its place is kept for it if possible.
            .min(Comparator.comparing(free -> embedded && free == 0))
            .orElse(ranks.get(ranks.size() - 1));
    MemberRecord holder = state.holderOf(rank);
    boolean running = state.currentView != null;
    if (!state.records(Role.RECOVERING).isEmpty()
        || (!running && !join.mayFormGroup() && !state.hasHistory)) {
      client.reject(
          Decision.BUSY, "has lost its record of the group, and waits to hear from every member");
    } else if (!running && !(join.mayFormGroup() && formsGroups)) {
      client.reject(
          embedded && join.mayFormGroup() ? Decision.BUSY : Decision.ENDED,
          groupConfig.endedReason());
    } else if (running
        && (holder == null
            ? !groupConfig.isElastic()
            : holder.client == null
                || holder.role == Role.RETIRED
                || holder.role == Role.LEAVING)) {
      client.reject(Decision.BUSY, "still serves a group that has formed already");
    } else if (!join.groupConfig().equals(groupConfig) || rank >= groupConfig.size()) {
      refuse(client, describeMismatch(join));
    } else if (holder != null) {
      String reason =
          memberInfo.rank() == WorkerSettings.ANY_RANK
              ? String.format(
                  Locale.ROOT,
                  ranks.size() < groupConfig.size()
                      ? "all %d ranks that the allow-list gives its key are taken; give it more"
                      : "all %d ranks are taken; raise WORLD_SIZE to make room for more",
                  ranks.size())
              : String.format(
                  Locale.ROOT,
                  "a worker at %s claims the place of %s; give each worker its own RANK",
                  memberInfo.address(),
                  holder.memberInfo);
      client.reject(groupConfig.isElastic() ? Decision.TAKEN : Decision.REFUSED, reason);
      recordRejection(groupConfig.isElastic() ? state.lastRejection : reason);
    } else {
      MemberInfo ranked = memberInfo.withRank(rank);
      state.connect(state.addRecord(ranked, running ? Role.JOINER : Role.WAITING), client, join);
      // A sub-group knows from its parent which ranks are alive, so it can afford to wait longer.
      long waitNs = groupConfig.isSubgroup() ? CoordinatorGroupState.NEVER : FORMATION_WAIT_NS;
      formAtNs = state.nowNs + Math.min(waitNs, join.joinTimeoutNs() / 2);
      formIfDue();
    }
  }

  /** Describes how a worker's group config differs from that of the workers already admitted. */
  String describeMismatch(Join join) {
    AgreedGroupSettings groupConfig = requireNonNull(state.groupConfig);
    return groupConfig.isSubgroup() && !state.isEmpty()
        ? join.groupConfig()
            .describeRankListMismatch(
                join.memberInfo(),
                groupConfig,
                Collections.min(state.records(), Comparator.comparingInt(MemberRecord::rank))
                    .memberInfo)
        : join.groupConfig()
            .describeMismatch(join.memberInfo(), groupConfig, embedded ? "rank 0" : "the group");
  }

  /**
   * Frees the ranks of dead members when no member is left to report them. A new worker that claims
   * a disconnected member's rank shows that this member has died, and thus that the rest cannot be
   * training without the coordinator. Only then may their long absence end the group; until then
   * they may just be cut off. A claim made with a different key proves nothing.
   */
  private void removeDeadMembers(Join join) {
    long nowNs = state.nowNs;
    MemberRecord holder = state.holderOf(join.memberInfo().rank());
    if (holder != null
        && holder.role == Role.MEMBER
        && holder.memberInfo.key().equals(join.memberInfo().key())
        && holder.isAbsentFor(CoordinatorGroupState.RECONNECT_NS, nowNs)) {
      state.stalledSinceNs = Math.min(state.stalledSinceNs, nowNs);
      viewSequencer.retire(holder, Role.RETIRED);
    }
    if (state.currentView == null || state.isNeeded()) {
      state.stalledSinceNs = CoordinatorGroupState.NEVER;
      return;
    }
    boolean couldContinue =
        join.groupConfig().equals(state.groupConfig) && join.groupConfig().isElastic();
    if (state.stalledSinceNs != CoordinatorGroupState.NEVER
        && nowNs - state.stalledSinceNs >= (couldContinue ? join.joinTimeoutNs() / 2 : 0)) {
      viewSequencer.endGroup();
    }
  }

  /**
   * If ranks disagree while the group forms, all of them fail, since there is no telling which is
   * wrong.
   */
  private void refuse(Client client, String reason) {
    client.reject(Decision.REFUSED, reason);
    if (state.currentView == null) {
      failure = embedded ? reason : null;
      state.records().forEach(record -> state.remove(record, Decision.REFUSED, reason));
    }
  }

  /** Records that a worker was rejected. It may be the one that the group is waiting for. */
  void recordRejection(String reason) {
    if (state.currentView == null && (embedded || !state.isEmpty())) {
      state.lastRejection = reason;
      state.hasPendingUpdate = true;
    }
  }

  void formIfDue() {
    AgreedGroupSettings groupConfig = state.groupConfig;
    if (state.currentView != null
        || groupConfig == null
        || !formsGroups
        || !state.records(Role.RECOVERING).isEmpty()) {
      return;
    }
    List<MemberRecord> founders = state.records(Role.WAITING);
    if (founders.size() >= groupConfig.minMembers()
        && (formAtNs <= state.nowNs || state.freeRanks().stream().noneMatch(expected::test))) {
      if (founders.size() < groupConfig.size()
          && founders.stream().allMatch(record -> viewSequencer.mayBeLateRestart(record.rank()))) {
        // By themselves these workers would train the job again, and overwrite its exported model.
        if (state.lastRejection.isEmpty()) {
          recordRejection(ONLY_LATE_RESTARTS);
        }
        return;
      }
      if (founders.size() < requiredFounders) {
        if (!state.lastRejection.equals(whyRequired)) {
          recordRejection(whyRequired);
        }
        return;
      }
      formsGroups = !embedded;
      viewSequencer.issueView(
          1, founders.stream().sorted(Comparator.comparingInt(MemberRecord::rank)).toList());
    }
  }

  void requireFounders(int count, String reason) {
    requiredFounders = count;
    whyRequired = reason;
  }

  /** From now on, workers that come after the running group are told that the job has ended. */
  void stopFormingGroups() {
    formsGroups = false;
    state
        .records(Role.WAITING)
        .forEach(
            record ->
                state.remove(
                    record, Decision.ENDED, requireNonNull(state.groupConfig).endedReason()));
  }
}
