package io.gradwire.internal.membership;

import io.gradwire.internal.membership.Coordinator.Client;
import io.gradwire.internal.membership.CoordinatorMessage.Decision;
import io.gradwire.internal.membership.CoordinatorMessage.Join;
import io.gradwire.internal.membership.CoordinatorMessage.LeaderReport;
import io.gradwire.internal.membership.CoordinatorMessage.Reply;
import io.gradwire.internal.membership.CoordinatorMessage.Status;
import io.gradwire.internal.membership.CoordinatorMessage.ViewUpdate;
import io.gradwire.internal.membership.CoordinatorMessage.Waiting;
import io.gradwire.internal.membership.CoordinatorMessage.WaitingList;
import io.gradwire.internal.membership.MemberRecord.Role;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/**
 * The coordinator's state for one group: its config, its view, and a record of each worker. The
 * parts of a {@link GroupCoordinator} share it.
 */
final class CoordinatorGroupState {
  /** A live member reconnects within this time. */
  static final long RECONNECT_NS = 1_500_000_000;

  static final long NEVER = Long.MAX_VALUE;

  private final Map<Long, MemberRecord> records = new LinkedHashMap<>();
  private final Map<Client, MemberRecord> recordByClient = new HashMap<>();

  @Nullable AgreedGroupSettings groupConfig;

  /** The running group's view, or null if no group is running. */
  @Nullable MembershipView currentView;

  /**
   * Whether the coordinator would know of a running group. If not, it believes a worker that claims
   * to be in one.
   */
  boolean hasHistory;

  /** Describes a worker that was rejected while the group was forming. */
  String lastRejection = "";

  /** Whether there is a change that needs no new view, and has not been sent to the workers yet. */
  boolean hasPendingUpdate;

  /**
   * The leader as the members last reported it. It is kept after the group ends, so that a launcher
   * can tell whether the job succeeded.
   */
  LeaderReport leader = LeaderReport.NONE;

  /** By rank, what each member last said of itself. */
  private final BitSet skippedExport = new BitSet();

  /** The node that runs this coordinator, if it runs in a worker that was elected. */
  long hostNode = NodeContact.NO_NODE;

  long nowNs;

  /** Since when a member is known to be dead while no other member is connected. */
  long stalledSinceNs = NEVER;

  MemberRecord addRecord(MemberInfo memberInfo, Role role) {
    MemberRecord record = new MemberRecord(memberInfo, role, nowNs);
    records.put(memberInfo.incarnation(), record);
    return record;
  }

  @Nullable MemberRecord recordOf(long incarnation) {
    return records.get(incarnation);
  }

  @Nullable MemberRecord recordOf(Client client) {
    return recordByClient.get(client);
  }

  /** Returns a copy, so that records may be removed while iterating over it. */
  List<MemberRecord> records() {
    return List.copyOf(records.values());
  }

  List<MemberRecord> records(Role role) {
    return records.values().stream().filter(record -> record.role == role).toList();
  }

  boolean isEmpty() {
    return records.isEmpty();
  }

  boolean hasConnections() {
    return !recordByClient.isEmpty();
  }

  void connect(MemberRecord record, Client client, Join join) {
    if (record.client != null) {
      recordByClient.remove(record.client);
      // Dials can overtake each other, so the dropped connection may be the newer one. Aborting it
      // makes the worker dial again.
      record.client.abort();
    }
    record.client = client;
    record.lastSeenNs = nowNs;
    record.timeoutNs = join.peerTimeoutNs();
    record.node = join.election().node();
    recordByClient.put(client, record);
    stalledSinceNs = record.role == Role.MEMBER ? NEVER : stalledSinceNs;
    hasPendingUpdate = true;
    if (record.role == Role.RECOVERING) {
      client.send(new Reply(Decision.SEND_VIEW, ""));
    } else if (currentView != null) {
      client.send(new ViewUpdate(currentView, waitingList()));
    }
  }

  /** Handles the end of a worker's connection. That frees its rank unless it is in the view. */
  void onDisconnect(Client client) {
    MemberRecord record = recordByClient.remove(client);
    if (record == null) {
      return;
    }
    record.client = null;
    record.lastSeenNs = nowNs;
    hasPendingUpdate = true;
    if (!isInView(record)) {
      records.remove(record.memberInfo.incarnation());
      lastRejection = records.isEmpty() ? "" : lastRejection;
    } else if (record.role == Role.LEAVING) {
      record.role = Role.RETIRED;
    }
  }

  void remove(MemberRecord record, Decision decision, String reason) {
    records.remove(record.memberInfo.incarnation());
    recordByClient.remove(record.client);
    record.reject(decision, reason);
  }

  /** The rank of the member that runs this coordinator, or -1. */
  int hostRank() {
    return records(Role.MEMBER).stream()
        .filter(record -> record.node == hostNode && hostNode != NodeContact.NO_NODE)
        .mapToInt(MemberRecord::rank)
        .findFirst()
        .orElse(-1);
  }

  boolean isInView(MemberRecord record) {
    return currentView != null && currentView.contains(record.memberInfo.incarnation());
  }

  /**
   * Returns the worker that holds a rank. A member holds it until a view without that member has
   * been issued.
   */
  @Nullable MemberRecord holderOf(int rank) {
    return records.values().stream()
        .filter(
            record -> record.rank() == rank && (record.role != Role.LEAVING || isInView(record)))
        .findFirst()
        .orElse(null);
  }

  List<Integer> freeRanks() {
    return IntStream.range(0, groupConfig == null ? 0 : groupConfig.size())
        .filter(rank -> holderOf(rank) == null)
        .boxed()
        .toList();
  }

  WaitingList waitingList() {
    List<MemberInfo> nonMembers = new ArrayList<>();
    List<Integer> absent = new ArrayList<>();
    List<Integer> revoked = new ArrayList<>();
    for (MemberRecord record : records.values()) {
      if (!isInView(record)) {
        nonMembers.add(record.memberInfo);
      } else if (record.keyRevoked) {
        revoked.add(record.rank());
      } else if (record.client == null) {
        absent.add(record.rank());
      }
    }
    return new WaitingList(nonMembers, absent, revoked);
  }

  /** Sends the workers what has changed without a new view. */
  void sendPendingUpdate() {
    if (hasPendingUpdate) {
      hasPendingUpdate = false;
      CoordinatorMessage update =
          currentView != null ? waitingList() : new Waiting(freeRanks(), lastRejection);
      records.values().stream()
          .filter(record -> record.role != Role.RECOVERING)
          .forEach(record -> record.send(update));
    }
  }

  /** Whether a member may still need the coordinator. */
  boolean isNeeded() {
    return records(Role.MEMBER).stream()
        .anyMatch(member -> !member.isAbsentFor(RECONNECT_NS, nowNs));
  }

  /**
   * Whether a rank is a member or joining, and has not been disconnected for longer than its
   * timeout.
   */
  boolean isPresent(int rank) {
    MemberRecord holder = holderOf(rank);
    return holder != null
        && holder.role != Role.RETIRED
        && holder.role != Role.LEAVING
        && (holder.timeoutNs == 0
            || !holder.isAbsentFor(Math.max(RECONNECT_NS, holder.timeoutNs), nowNs));
  }

  void noteLeader(int sender, LeaderReport report) {
    leader = leader.orNewer(report);
    skippedExport.set(sender, report.skippedExport());
  }

  /** A new group begins. */
  void forgetLeader() {
    leader = LeaderReport.NONE;
    skippedExport.clear();
  }

  Status status(String job, List<NodeContact> voters) {
    AgreedGroupSettings effective =
        groupConfig == null || records.isEmpty() ? new AgreedGroupSettings(0, 0) : groupConfig;
    return new Status(
        job,
        effective.size(),
        effective.minMembers(),
        currentView == null ? 0 : currentView.number(),
        new LeaderReport(
            leader.round(),
            leader.rank(),
            leader.finishedJob(),
            leader.rank() >= 0 && skippedExport.get(leader.rank())),
        records.values().stream()
            .sorted(Comparator.comparingInt(MemberRecord::rank))
            .map(record -> record.toStatus(nowNs))
            .toList(),
        voters.stream()
            .flatMap(
                voter -> records.values().stream().filter(record -> record.node == voter.node()))
            .map(MemberRecord::rank)
            .distinct()
            .toList());
  }
}
