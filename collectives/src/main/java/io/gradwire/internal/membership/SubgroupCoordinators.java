package io.gradwire.internal.membership;

import static java.util.Objects.requireNonNull;

import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.membership.CoordinatorMessage.Join;
import io.gradwire.internal.membership.CoordinatorMessage.Reply;
import io.gradwire.internal.membership.MemberRecord.Role;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/**
 * The coordinator's sub-groups, by path. Each has a {@link GroupCoordinator} like the world's,
 * which is created when its first worker asks to join and removed with its last member. It also
 * stores the views, since those of the world and of all sub-groups make up one entry.
 */
final class SubgroupCoordinators {
  static final int MAX_GROUPS = 1024;

  /**
   * Two different rank lists that were given the same name while the group formed.
   *
   * @param uninformedRanks the parent's ranks on either list that had not asked to join by then
   */
  private record RankListConflict(
      List<AgreedGroupSettings> configs,
      String reason,
      Set<Integer> uninformedRanks,
      long untilNs) {}

  private final GroupCoordinator world;
  private final ViewStore store;
  private final Predicate<MemberInfo> allowed;
  private final Map<String, GroupCoordinator> groups = new LinkedHashMap<>();
  private final Map<String, RankListConflict> conflicts = new HashMap<>();

  /** The groups whose parent has ended. */
  private final Set<String> orphans = new HashSet<>();

  private final Map<String, ViewStore.Entry> storedGroups = new TreeMap<>();
  private ViewStore.@Nullable Entry storedWorld;

  /** Whether a sub-group may be running of which there is no record. */
  private boolean partial = true;

  SubgroupCoordinators(GroupCoordinator world, ViewStore store, Predicate<MemberInfo> allowed) {
    this.allowed = allowed;
    this.world = world;
    this.store = store;
  }

  /** Resumes the world and its sub-groups from their stored views. */
  void resume(ViewStore.Entry entry) {
    storedWorld = entry;
    partial = entry.partial();
    world.viewSequencer.resume(entry);
    for (ViewStore.Entry group : entry.groups()) {
      String path = group.groupConfig().path();
      storedGroups.put(path, group);
      open(path).viewSequencer.resume(group);
      if (!world.isRunning()) {
        orphans.add(path);
      }
    }
  }

  private GroupCoordinator open(String path) {
    GroupCoordinator group =
        new GroupCoordinator(null, this::write, rank -> isExpected(path, rank), allowed);
    group.state.hasHistory = !partial;
    groups.put(path, group);
    return group;
  }

  /** Stores the view of any group, including the world. */
  void write(ViewStore.Entry entry) {
    store(entry);
    String path = entry.groupConfig().path();
    conflicts.remove(path);
    if (entry.membershipView().members().isEmpty()) {
      String prefix = path.isEmpty() ? "" : path + AgreedGroupSettings.SEPARATOR;
      groups.keySet().stream().filter(other -> other.startsWith(prefix)).forEach(orphans::add);
      conflicts.keySet().removeIf(other -> other.startsWith(prefix));
    }
  }

  private void store(ViewStore.Entry entry) {
    if (!entry.groupConfig().isSubgroup()) {
      storedWorld = entry;
      // A coordinator that forms the world, instead of recovering it, sees every sub-group begin.
      partial &= world.isRunning() || !world.state.records(Role.RECOVERING).isEmpty();
    } else if (entry.membershipView().members().isEmpty()) {
      storedGroups.remove(entry.groupConfig().path());
    } else {
      storedGroups.put(entry.groupConfig().path(), entry);
    }
    // Until the world's view has been recovered there is no entry to add to. A restart then
    // recovers the sub-groups again.
    if (storedWorld != null) {
      store.write(
          new ViewStore.Entry(
              storedWorld.groupConfig(),
              storedWorld.membershipView(),
              List.copyOf(storedGroups.values()),
              partial));
    }
  }

  private @Nullable GroupCoordinator runningParentOf(AgreedGroupSettings groupConfig) {
    GroupCoordinator parent =
        groupConfig.parentPath().isEmpty() ? world : groups.get(groupConfig.parentPath());
    return parent != null && parent.isRunning() ? parent : null;
  }

  /** Whether the worker with a sub-group's rank is present in the parent. */
  private boolean isExpected(String path, int rank) {
    AgreedGroupSettings groupConfig =
        requireNonNull(requireNonNull(groups.get(path)).state.groupConfig);
    GroupCoordinator parent = runningParentOf(groupConfig);
    // During view recovery, workers with different rank lists may have left records whose ranks are
    // beyond the last list.
    return parent != null
        && rank < groupConfig.size()
        && parent.state.isPresent(groupConfig.ranks().get(rank));
  }

  /**
   * Handles a request to join. Returns the group that took the request, or null if it was rejected
   * before that.
   */
  @Nullable GroupCoordinator onJoin(Client client, Join join) {
    String path = join.groupConfig().path();
    removeIfUnused(path);
    GroupCoordinator group = groups.get(path);
    if (group == null && groups.size() >= MAX_GROUPS) {
      client.reject(
          Decision.REFUSED,
          String.format(
              Locale.ROOT,
              "the job has %d groups open, which is the limit; close some",
              MAX_GROUPS));
      return null;
    }
    group = group == null ? open(path) : group;
    Reply rejection = join.reconnecting() || join.view() > 0 ? null : checkJoin(group, join);
    if (rejection != null) {
      client.reject(rejection.decision(), rejection.reason());
      return null;
    }
    group.onJoin(client, join);
    return group;
  }

  /** Returns the rejection of a new worker under the rules that only sub-groups have, or null. */
  private @Nullable Reply checkJoin(GroupCoordinator group, Join join) {
    AgreedGroupSettings groupConfig = join.groupConfig();
    GroupCoordinator parent = runningParentOf(groupConfig);
    if (parent == null) {
      // Without the parent's view the coordinator cannot tell which ranks are really absent, and
      // might form a second group beside a running one.
      return partial
          ? new Reply(
              Decision.BUSY,
              "has lost its record of the parent, and waits to hear from every member")
          : new Reply(Decision.ENDED, "no longer serves the parent group");
    }
    MemberRecord holder = parent.state.holderOf(groupConfig.ranks().get(join.memberInfo().rank()));
    String key = join.memberInfo().key();
    if (holder != null
        ? !holder.memberInfo.key().equals(key)
        : world.state.records().stream().anyMatch(record -> !record.memberInfo.key().equals(key))) {
      return new Reply(Decision.BUSY, "does not have this key at that rank of the parent");
    }
    if (group.isRunning()) {
      return checkJoinToRunning(group, join);
    }
    RankListConflict conflict = conflicts.get(groupConfig.path());
    if (conflict != null
        && conflict.configs.contains(groupConfig)
        && conflict.uninformedRanks.remove(groupConfig.ranks().get(join.memberInfo().rank()))) {
      return new Reply(Decision.REFUSED, conflict.reason);
    }
    if (!group.state.records(Role.WAITING).isEmpty()
        && group.state.records(Role.RECOVERING).isEmpty()
        && !groupConfig.equals(group.state.groupConfig)) {
      recordConflict(group, join);
    }
    return null;
  }

  private @Nullable Reply checkJoinToRunning(GroupCoordinator group, Join join) {
    String path = join.groupConfig().path();
    boolean closedIt = group.viewSequencer.wasLatestMember(join.predecessor());
    if (!closedIt
        && !orphans.contains(path)
        && join.groupConfig().equals(group.state.groupConfig)) {
      return null;
    }
    // The worker wants a new group. Members that have only lost their connection to the coordinator
    // keep the old one.
    if (!group.state.isNeeded()
        && (closedIt
            || group.state.records(Role.MEMBER).stream()
                .noneMatch(member -> isExpected(path, member.rank())))) {
      group.viewSequencer.endGroup();
      orphans.remove(path);
      return null;
    }
    return closedIt || orphans.contains(path)
        ? new Reply(
            Decision.BUSY, "still serves the last group of this name, which not all have closed")
        : new Reply(Decision.REFUSED, group.admission.describeMismatch(join));
  }

  /**
   * The workers that are connected are rejected now. This record lets the rest fail as soon as they
   * connect.
   */
  private void recordConflict(GroupCoordinator group, Join join) {
    AgreedGroupSettings existing = requireNonNull(group.state.groupConfig);
    Set<Integer> uninformedRanks = new HashSet<>(existing.ranks());
    uninformedRanks.addAll(join.groupConfig().ranks());
    uninformedRanks.remove(join.groupConfig().ranks().get(join.memberInfo().rank()));
    group.state.records(Role.WAITING).stream()
        .filter(record -> record.rank() < existing.size())
        .forEach(record -> uninformedRanks.remove(existing.ranks().get(record.rank())));
    if (conflicts.size() < MAX_GROUPS) {
      conflicts.put(
          existing.path(),
          new RankListConflict(
              List.of(existing, join.groupConfig()),
              group.admission.describeMismatch(join),
              uninformedRanks,
              world.state.nowNs + join.joinTimeoutNs()));
    }
  }

  void evictRevokedKeys() {
    List.copyOf(groups.values()).forEach(GroupCoordinator::evictRevokedKeys);
  }

  void tick() {
    for (String path : List.copyOf(groups.keySet())) {
      GroupCoordinator group = requireNonNull(groups.get(path));
      failIfRankIsLost(path, group);
      group.tick();
      removeIfUnused(path);
    }
    conflicts
        .values()
        .removeIf(
            conflict ->
                conflict.uninformedRanks.isEmpty() || conflict.untilNs <= world.state.nowNs);
  }

  /**
   * Fails a forming group that is not elastic if one of its ranks has left the parent, and so will
   * never join.
   */
  private void failIfRankIsLost(String path, GroupCoordinator group) {
    AgreedGroupSettings groupConfig = group.state.groupConfig;
    if (group.isRunning() || groupConfig == null || groupConfig.isElastic()) {
      return;
    }
    for (int rank : group.state.freeRanks()) {
      if (!isExpected(path, rank)) {
        String reason =
            String.format(
                Locale.ROOT,
                "has lost rank %d of the parent, which had not opened this group",
                groupConfig.ranks().get(rank));
        group
            .state
            .records(Role.WAITING)
            .forEach(record -> group.state.remove(record, Decision.ENDED, reason));
        return;
      }
    }
  }

  /**
   * Removes a group that has no workers left, or whose parent has ended and whose members have all
   * disconnected.
   */
  private void removeIfUnused(String path) {
    GroupCoordinator group = groups.get(path);
    if (group == null || group.state.hasConnections()) {
      return;
    }
    if (group.isRunning() && orphans.contains(path)) {
      group.viewSequencer.endGroup();
    }
    if (!group.isRunning()) {
      groups.remove(path);
      orphans.remove(path);
    }
  }

  /** Whether a group is forming, or is running and may need a new view. */
  boolean areNeeded() {
    return groups.values().stream()
        .map(group -> group.state)
        .anyMatch(
            state ->
                !state.records(Role.WAITING).isEmpty()
                    || (state.isNeeded() && requireNonNull(state.groupConfig).isElastic()));
  }

  Set<String> paths() {
    return Set.copyOf(groups.keySet());
  }
}
