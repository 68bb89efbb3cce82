package io.gradwire.internal.membership;

import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.membership.CoordinatorMessage.Join;
import io.gradwire.internal.membership.CoordinatorMessage.Status;
import io.gradwire.transport.internal.trust.PeerRole;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Admits workers and issues the views of the world and, independently, of each sub-group. It is a
 * state machine with no I/O, threads or clock, which {@link CoordinatorServer} and the simulation
 * run.
 *
 * <p>It evicts a member only when another member reports it, or when a new worker claims its rank.
 * Losing its own connection to a member is not enough: if the coordinator is the one cut off,
 * training continues without it.
 */
public final class Coordinator {
  /** How often {@link #tick} must be called. */
  public static final long TICK_NS = 25_000_000;

  private static final int TICKS_PER_KEY_CHECK = 10;

  /** The coordinator's connection to one worker. */
  public interface Client {
    void send(CoordinatorMessage message);

    /** Sends a final reply, and closes the connection gracefully. */
    void reject(Decision decision, String reason);

    /** Aborts the connection, so that a worker that still uses it dials again. */
    void abort();
  }

  private final GroupCoordinator world;
  private final SubgroupCoordinators subgroups;
  private final Map<Client, GroupCoordinator> groupByClient = new HashMap<>();
  private TrustConfig trust = TrustConfig.NONE;
  private long ticks;

  private Coordinator(ViewStore store, @Nullable AgreedGroupSettings groupConfig) {

    world =
        new GroupCoordinator(
            groupConfig,
            this::write,
            rank -> true,
            worker -> trust.allowsRank(worker.key(), worker.rank()));
    subgroups =
        new SubgroupCoordinators(
            world, store, worker -> trust.allows(worker.key(), PeerRole.WORKER));
  }

  /** Creates a coordinator that runs in rank 0. It writes to its store, but never reads it. */
  public static Coordinator embedded(AgreedGroupSettings groupConfig, ViewStore store) {
    return new Coordinator(store, groupConfig);
  }

  /**
   * Creates a separate coordinator, which serves one job after another. It resumes the job in its
   * store.
   */
  public static Coordinator standalone(ViewStore store) {
    Coordinator coordinator = new Coordinator(store, null);
    // Invariant: a restarted coordinator resumes from its stored view.
    store.read().ifPresent(coordinator.subgroups::resume);
    return coordinator;
  }

  private void write(ViewStore.Entry entry) {
    subgroups.write(entry);
  }

  /** From now on, only workers with these keys keep or get ranks. */
  void setTrust(TrustConfig keys) {
    trust = keys;
  }

  /** Handles a worker's request to join. */
  public void onJoin(Client client, Join join) {
    if (join.groupConfig().isSubgroup()) {
      GroupCoordinator group = subgroups.onJoin(client, join);
      if (group != null) {
        groupByClient.put(client, group);
      }
    } else {
      groupByClient.put(client, world);
      world.onJoin(client, join);
    }
  }

  /** Records that a worker was rejected. It may be the one that the world is waiting for. */
  public void recordRejection(String reason) {
    world.admission.recordRejection(reason);
  }

  public void onMessage(Client client, CoordinatorMessage message) {
    GroupCoordinator groupCoordinator = groupByClient.get(client);
    if (groupCoordinator != null) {
      groupCoordinator.onMessage(client, message);
    }
  }

  /** Handles the end of a worker's connection. That frees its rank unless it is in the view. */
  public void onDisconnect(Client client) {
    GroupCoordinator groupCoordinator = groupByClient.remove(client);
    if (groupCoordinator != null) {
      groupCoordinator.state.onDisconnect(client);
    }
  }

  /**
   * Advances time by {@link #TICK_NS}. Time is counted in ticks, so that a pause of the coordinator
   * never makes a worker time out.
   */
  public void tick() {
    if (++ticks % TICKS_PER_KEY_CHECK == 0) {
      world.evictRevokedKeys();
      subgroups.evictRevokedKeys();
    }
    world.tick();
    subgroups.tick();
  }

  /** From now on, workers that come after the running world are told that the job has ended. */
  public void stopFormingGroups() {
    world.admission.stopFormingGroups();
  }

  public boolean hasEvicted(int rank) {
    return world.viewSequencer.hasEvicted(rank);
  }

  /** Whether a member may still need this coordinator. */
  public boolean isNeeded() {
    return world.state.isNeeded() || isNeededBySubgroups();
  }

  /** Whether a sub-group is forming, or is running and may need a new view. */
  public boolean isNeededBySubgroups() {
    return subgroups.areNeeded();
  }

  /** Returns how many members of the world are connected to this coordinator. */
  public long connectedMembers() {
    return world.state.records(MemberRecord.Role.MEMBER).stream()
        .filter(record -> record.client != null)
        .count();
  }

  /** The paths of the sub-groups that are forming or running. */
  public Set<String> subgroups() {
    return subgroups.paths();
  }

  public Status status(String job) {
    return world.state.status(job);
  }

  /** Lists the members of the running world, for the log. */
  String describeMembers() {
    return world.state.records(MemberRecord.Role.MEMBER).stream()
        .sorted(Comparator.comparingInt(MemberRecord::rank))
        .map(record -> record.memberInfo.toString())
        .collect(Collectors.joining(", "));
  }
}
