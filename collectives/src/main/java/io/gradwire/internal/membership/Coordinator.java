package io.gradwire.internal.membership;

import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.membership.CoordinatorMessage.Join;
import io.gradwire.internal.membership.CoordinatorMessage.Status;
import io.gradwire.transport.internal.trust.PeerRole;
import io.gradwire.transport.internal.trust.TrustConfig;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * Admits workers and issues the views of the world and, independently, of each sub-group. It is a
 * state machine with no I/O, threads or clock, which {@link CoordinatorServer}, an elected node and
 * the simulation run.
 *
 * <p>It evicts a member only when another member reports it, or when a new worker claims its rank.
 * Losing its own connection to a member is not enough: if the coordinator is the one cut off,
 * training continues without it.
 */
public final class Coordinator implements CoordinatorService {
  /** How often {@link #tick} must be called. */
  public static final long TICK_NS = 25_000_000;

  private static final int TICKS_PER_KEY_CHECK = 10;

  /** The coordinator's connection to one worker. */
  public interface Client {
    void send(CoordinatorMessage message);

    /** Sends a final reply, and closes the connection gracefully. */
    void reject(Decision decision, String reason);

    /** Sends the worker to another node, and closes the connection gracefully. */
    default void redirect(CoordinatorMessage.Redirect redirect) {
      abort();
    }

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

  /** Creates a coordinator that runs in rank 0 of a job that is not elastic, and ends with it. */
  public static Coordinator embedded(AgreedGroupSettings groupConfig, ViewStore store) {
    return new Coordinator(store, groupConfig);
  }

  /**
   * Creates a coordinator that runs in an elected worker, and serves one job. It resumes the job in
   * its store, or else forms it.
   */
  public static Coordinator elected(AgreedGroupSettings groupConfig, ViewStore store, long node) {
    Coordinator coordinator = new Coordinator(store, groupConfig);
    coordinator.world.state.hostNode = node;
    store
        .read()
        .ifPresent(
            entry -> {
              coordinator.subgroups.resume(entry);
              coordinator.stopFormingGroups();
            });
    return coordinator;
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
  public void setTrust(TrustConfig keys) {
    trust = keys;
  }

  @Override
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

  @Override
  public void recordRejection(String reason) {
    world.admission.recordRejection(reason);
  }

  @Override
  public void onMessage(Client client, CoordinatorMessage message) {
    GroupCoordinator groupCoordinator = groupByClient.get(client);
    if (groupCoordinator != null) {
      groupCoordinator.onMessage(client, message);
    }
  }

  /** That frees the worker's rank unless it is in the view. */
  @Override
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

  /** Lets the world form only with so many workers, and tells fewer why. */
  public void requireFounders(int count, String reason) {
    world.admission.requireFounders(count, reason);
  }

  /** The connected members that can be elected, the oldest first. */
  public List<NodeContact> electableMembers() {
    return world.state.records(MemberRecord.Role.MEMBER).stream()
        .filter(record -> record.client != null && record.node != NodeContact.NO_NODE)
        .map(
            record ->
                new NodeContact(record.node, record.memberInfo.address(), record.memberInfo.key()))
        .toList();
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

  /** The number of the world's view, or 0 while no group runs. */
  public int viewNumber() {
    MembershipView view = world.state.currentView;
    return view == null ? 0 : view.number();
  }

  public Status status(String job) {
    return status(job, List.of());
  }

  /** The status of a coordinator that these nodes have elected. */
  public Status status(String job, List<NodeContact> voters) {
    return world.state.status(job, voters);
  }

  @Override
  public CoordinatorMessage answerStatusRequest(String job) {
    return status(job);
  }

  /** Lists the members of the running world, for the log. */
  public String describeMembers() {
    return world.state.records(MemberRecord.Role.MEMBER).stream()
        .sorted(Comparator.comparingInt(MemberRecord::rank))
        .map(record -> record.memberInfo.toString())
        .collect(Collectors.joining(", "));
  }
}
