package io.gradwire.server.internal.handler;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.config.ShardRange;
import io.gradwire.server.internal.state.ClientRecord;
import io.gradwire.server.internal.state.ClientTable;
import io.gradwire.server.internal.state.ShardState;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.ServerReply;
import io.gradwire.transport.internal.CloseReason;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Serves one server's range of one tensor: it tracks the clients that have the tensor open and
 * their membership, and dispatches their requests. The data is in a {@link ShardState}.
 */
final class TensorShard {
  private static final Logger LOG = LoggerFactory.getLogger(TensorShard.class);

  /** After a request has been pending this long, its client is told what it is waiting for. */
  private static final long NOTICE_DELAY_NS = 200_000_000;

  private final ShardState shardState;
  private final ClientTable clientTable;
  private final ProtocolEnvironment environment;
  private final ServerLimits limits;
  private final ConsistencyPolicy policy;
  private final SnapshotRelay snapshotRelay;
  private final Map<Long, ClientConnection> visits = new LinkedHashMap<>();
  private final Set<ClientConnection> pendingClients = new LinkedHashSet<>();

  /** Members without a connection, with the time at which each will be dropped. */
  private final Map<ClientRecord, Long> dropDeadlines = new LinkedHashMap<>();

  private @Nullable JobAbort abort;

  TensorShard(ShardState shardState, ProtocolEnvironment environment, ServerLimits limits) {
    this.shardState = shardState;
    this.environment = environment;
    this.limits = limits;
    clientTable = shardState.clientTable();
    policy =
        shardState.identity().descriptor().consistency().isSync()
            ? new SyncPolicy(this, shardState)
            : new AsyncPolicy(this, shardState);
    snapshotRelay = new SnapshotRelay(this, shardState, environment, 2 * limits.peerTimeoutNs());
    clientTable
        .members()
        .forEach(row -> dropDeadlines.put(row, environment.nowNs() + limits.peerTimeoutNs()));
  }

  ShardState shardState() {
    return shardState;
  }

  List<ClientConnection> clients() {
    return List.copyOf(visits.values());
  }

  @Nullable ClientConnection connectionOf(ClientRecord row) {
    return visits.get(row.id);
  }

  /** The clients whose requests are not answered yet, oldest first. */
  List<ClientConnection> pendingClients() {
    pendingClients.removeIf(client -> client.pendingRequest() == null);
    return List.copyOf(pendingClients);
  }

  ServerReply.Answer newAnswer(ServerReply.Status status, boolean flag, long number) {
    return new ServerReply.Answer(
        status,
        shardState.values().version(),
        shardState.values().updates(),
        flag,
        number,
        0,
        ServerReply.SnapshotRequest.NONE);
  }

  ServerReply.SnapshotRequest snapshotRequest() {
    return snapshotRelay.snapshotRequest();
  }

  void keepNote(byte[] note) {
    snapshotRelay.keepNote(note);
  }

  void attachClient(ClientConnection client, boolean withDescriptor) {
    client.shard = this;
    visits.put(client.id, client);
    ClientRecord row = clientTable.find(client.id);
    if (row != null) {
      row.connected = true;
      dropDeadlines.remove(row);
    }
    ReplyStream reply =
        ReplyStream.of(
            newAnswer(
                ServerReply.Status.OK,
                clientTable.hasActiveMembers(),
                shardState.identity().tensorId()),
            "");
    client.answer(
        withDescriptor
            ? reply.withAttachment(
                ServerReply.AttachmentKind.DESCRIPTOR,
                0,
                shardState.identity().descriptor().encode())
            : reply);
  }

  void onDisconnected(ClientConnection client, CloseReason closeReason) {
    visits.remove(client.id);
    ClientRecord row = clientTable.find(client.id);
    if (row == null) {
      return;
    }
    row.connected = false;
    if (row.isMember() && closeReason == CloseReason.BROKEN) {
      // Invariant: a lost member is awaited for less than the peer timeout.
      dropDeadlines.put(row, environment.nowNs() + limits.graceNs());
    } else if (row.isMember()) {
      drop(row, closeReason == CloseReason.SILENT ? "it has been silent" : "it has disconnected");
    }
  }

  private void drop(ClientRecord row, String reason) {
    LOG.info(
        "Continuing without rank {} in \"{}\", since {}",
        row.rank,
        shardState.identity().name(),
        reason);
    clientTable.setStatus(row, ClientRecord.MemberStatus.NON_MEMBER);
  }

  long maxBodyBytes(ClientRequest request) {
    boolean isFirstServer = shardState.identity().index() == 0;
    boolean sync = shardState.identity().descriptor().consistency().isSync();
    if (request instanceof ClientRequest.Push push
        && (isFirstServer || sync || !push.metadata().isBarrier())) {
      return push.contribution().contributes() ? shardState.maxPushBytes() : 0;
    } else if (request instanceof ClientRequest.Assign) {
      return shardState.identity().descriptor().isAveragingOnly() ? 0 : shardState.range().bytes();
    } else if (request instanceof ClientRequest.PutBlob && isFirstServer) {
      return ShardRange.maxBlobBytes(shardState.identity().descriptor().layout());
    } else if (request instanceof ClientRequest.RestoreResidual && sync) {
      return ShardRange.maxBlobBytes(shardState.identity().descriptor().layout());
    } else if (request instanceof ClientRequest.Pull
        || (request instanceof ClientRequest.SaveResidual && sync)
        || (request instanceof ClientRequest.Abort && isFirstServer)
        || request instanceof ClientRequest.Unregister
        || request instanceof ClientRequest.Leave
        || (request instanceof ClientRequest.Register && (isFirstServer || sync))
        || ((request instanceof ClientRequest.AwaitStart
                || request instanceof ClientRequest.GetBlob)
            && isFirstServer)) {
      return 0;
    }
    throw new MalformedMessageException(
        "sent a request that this server does not accept for the open tensor");
  }

  void onRequest(ClientConnection client) {
    pendingClients.remove(client);
    pendingClients.add(client);
  }

  /** Carries out every pending request that can proceed, and makes the changes durable. */
  void advance() {
    pendingClients().forEach(this::handleRequest);
    if (abort != null && abort.refuse(pendingClients(), shardState.values().updates())) {
      abort = null;
    }
    tryCompleteStartBarrier();
    policy.advance();
    for (ClientConnection client : pendingClients()) {
      if (client.pendingRequest() instanceof ClientRequest.GetBlob get) {
        snapshotRelay.get(client, get);
      }
    }
    // Invariant: a push is on disk before it is acknowledged.
    shardState.sync();
  }

  private void handleRequest(ClientConnection client) {
    ClientRequest request = client.pendingRequest();
    ClientRecord row = clientTable.find(client.id);
    if (request instanceof ClientRequest.Register register) {
      client.answer(
          newAnswer(
              ServerReply.Status.OK, true, register(client, register.started(), register.clock())));
    } else if (request instanceof ClientRequest.Unregister) {
      if (row != null && row.isMember()) {
        clientTable.setStatus(row, ClientRecord.MemberStatus.NON_MEMBER);
      }
      client.answer(newAnswer(ServerReply.Status.OK, true, 0));
    } else if (request instanceof ClientRequest.Assign assign) {
      if (TensorRegistry.checkValuesSize(client, shardState.range())) {
        shardState.restore(client.body(), assign.updates(), assign.restoreId());
        client.answer(newAnswer(ServerReply.Status.OK, true, 0));
      }
    } else if (request instanceof ClientRequest.PutBlob put) {
      snapshotRelay.put(client, put);
    } else if (request instanceof ClientRequest.SaveResidual) {
      client.answer(
          ReplyStream.of(newAnswer(ServerReply.Status.OK, true, 0), "")
              .withAttachment(
                  ServerReply.AttachmentKind.BLOB, 0, shardState.values().residual().toFrame()));
    } else if (request instanceof ClientRequest.RestoreResidual restore) {
      restoreResidual(client, restore.version());
    } else if (request instanceof ClientRequest.Abort onRequest) {
      Set<Long> clients = new LinkedHashSet<>(visits.keySet());
      clientTable.members().forEach(member -> clients.add(member.id));
      abort = new JobAbort(onRequest, clients);
      client.answer(newAnswer(ServerReply.Status.OK, true, 0));
    }
  }

  private void restoreResidual(ClientConnection client, long version) {
    try {
      shardState.restoreResidual(client.body().load(PagedFrame::new), version);
      client.answer(newAnswer(ServerReply.Status.OK, true, 0));
    } catch (CheckpointException e) {
      client.refuse(ServerReply.Status.MISMATCH, "cannot take " + e.getMessage());
    }
  }

  /** Forgets a client that has closed the tensor. */
  void leave(ClientConnection client) {
    ClientRecord row = clientTable.find(client.id);
    if (row != null) {
      clientTable.remove(row);
    }
  }

  /** Makes a client a member, and returns its clock. */
  long register(ClientConnection client, boolean started, long earliest) {
    ClientRecord row = clientTable.getOrCreate(client.id, client.rank());
    long clock = policy.initialClock(earliest);
    row.clock = row.isMember() ? row.clock : clock;
    row.initialMember &= row.isMember() && !started;
    // Set this even if the client is still a member here: another server has dropped it, so it may
    // be out of step.
    // Invariant: a worker that one server dropped is new on all.
    row.newcomer = true;
    clientTable.setStatus(
        row,
        started || row.status() == ClientRecord.MemberStatus.ACTIVE
            ? ClientRecord.MemberStatus.ACTIVE
            : ClientRecord.MemberStatus.REGISTERED);
    return Math.max(clock, row.clock);
  }

  private List<ClientConnection> clientsAtStartBarrier() {
    return pendingClients().stream()
        .filter(client -> client.pendingRequest() instanceof ClientRequest.AwaitStart)
        .toList();
  }

  private void tryCompleteStartBarrier() {
    for (ClientConnection client : clientsAtStartBarrier()) {
      ClientRecord row = clientTable.find(client.id);
      if (row == null || !row.isMember()) {
        client.answer(ServerReply.Answer.of(ServerReply.Status.DROPPED));
      }
    }
    List<ClientConnection> present = clientsAtStartBarrier();
    if (present.isEmpty()) {
      return;
    }
    boolean startsJob = !clientTable.hasActiveMembers();
    // Whether a job is still running is unknown until an active member has reconnected or all have
    // been dropped.
    if (!startsJob
        && clientTable.members().stream()
            .noneMatch(row -> row.status() == ClientRecord.MemberStatus.ACTIVE && row.connected)) {
      return;
    }
    if (startsJob
        && !present.stream()
            .allMatch(client -> hasEnoughWorkers(client, present.size(), present.get(0).ageNs()))) {
      return;
    }
    if (startsJob) {
      snapshotRelay.forgetNote();
    }
    for (ClientConnection client : present) {
      ClientRecord row = clientTable.getOrCreate(client.id, client.rank());
      row.initialMember |= startsJob;
      clientTable.setStatus(row, ClientRecord.MemberStatus.ACTIVE);
      client.answer(newAnswer(ServerReply.Status.OK, row.initialMember, 0));
    }
  }

  private boolean hasEnoughWorkers(ClientConnection client, int present, long waitedNs) {
    ClientRequest.AwaitStart request =
        (ClientRequest.AwaitStart) requireNonNull(client.pendingRequest());
    return present
        >= (waitedNs < limits.peerTimeoutNs() ? request.workers() : request.minWorkers());
  }

  /**
   * Drops members that delay a round on this server while they wait at the first server's start
   * barrier. That wait could be endless if the first server has dropped the workers that wait here.
   * Returns whether any was dropped.
   */
  private boolean dropUnstartedMembers() {
    if (shardState.identity().index() == 0
        || pendingClients().stream().noneMatch(client -> client.ageNs() > limits.peerTimeoutNs())) {
      return false;
    }
    List<ClientRecord> idle =
        policy.awaitedMembers().stream()
            .filter(row -> row.status() == ClientRecord.MemberStatus.REGISTERED)
            .toList();
    idle.forEach(row -> drop(row, "it has yet to start"));
    return !idle.isEmpty();
  }

  /** Handles timeouts and sends notices. Returns whether {@link #advance} should run. */
  boolean tick() {
    snapshotRelay.tick();
    boolean dropped = dropUnstartedMembers();
    List<ClientRecord> overdue =
        dropDeadlines.entrySet().stream()
            .filter(entry -> environment.nowNs() >= entry.getValue())
            .map(Map.Entry::getKey)
            .toList();
    for (ClientRecord row : overdue) {
      dropDeadlines.remove(row);
      drop(row, "its connection is lost");
    }
    List<ClientConnection> present = clientsAtStartBarrier();
    List<ClientConnection> longWaiting =
        pendingClients().stream().filter(client -> client.ageNs() > NOTICE_DELAY_NS).toList();
    if (!longWaiting.isEmpty()) {
      List<ClientRecord> awaited = policy.awaitedMembers();
      String waitNotice =
          awaited.isEmpty() ? "" : "waits for " + ConsistencyPolicy.describeRanks(awaited);
      String arrivedRanks =
          ConsistencyPolicy.describeRanks(
              present.stream()
                  .map(client -> clientTable.getOrCreate(client.id, client.rank()))
                  .toList());
      longWaiting.forEach(
          client ->
              client.sendNotice(
                  client.pendingRequest() instanceof ClientRequest.AwaitStart awaitStart
                      ? String.format(
                          Locale.ROOT,
                          "waits for %d workers, and has only %s",
                          awaitStart.workers(),
                          arrivedRanks)
                      : waitNotice));
    }
    return dropped || !overdue.isEmpty() || !present.isEmpty();
  }

  void close() {
    snapshotRelay.close();
  }
}
