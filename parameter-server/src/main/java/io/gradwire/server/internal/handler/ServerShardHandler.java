package io.gradwire.server.internal.handler;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.Frame;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.state.ClientRecord;
import io.gradwire.server.internal.state.ClientRecord.MemberStatus;
import io.gradwire.server.internal.state.ClientTable;
import io.gradwire.server.internal.state.ServerShardIdentity;
import io.gradwire.server.internal.state.ServerShardState;
import io.gradwire.server.internal.state.ServerShardValues;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.ServerMessageBodies;
import io.gradwire.server.internal.wire.ServerReply.Answer;
import io.gradwire.server.internal.wire.ServerReply.AttachmentKind;
import io.gradwire.server.internal.wire.ServerReply.SnapshotRequest;
import io.gradwire.server.internal.wire.ServerReply.Status;
import io.gradwire.transport.internal.CloseReason;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Serves one server's range of one tensor: it tracks the clients that have the tensor open and
 * their membership, and dispatches their requests. The data is in a {@link ServerShardState}.
 */
final class ServerShardHandler {
  private static final Logger LOG = LoggerFactory.getLogger(ServerShardHandler.class);

  /** After a request has been pending this long, its client is told what it is waiting for. */
  private static final long NOTICE_DELAY_NS = 200_000_000;

  final ServerShardState state;
  final ServerShardIdentity identity;
  final ServerSnapshotRelay snapshotRelay;
  private final ClientTable clientTable;
  private final ProtocolEnvironment environment;
  private final ServerLimits limits;
  private final ConsistencyPolicy policy;
  private final Map<Long, ClientConnection> connections = new LinkedHashMap<>();
  private final Set<ClientConnection> pendingClients = new LinkedHashSet<>();

  /** Members without a connection, with the time at which each will be dropped. */
  private final Map<ClientRecord, Long> dropDeadlines = new LinkedHashMap<>();

  private @Nullable ServerAbortHandler abort;

  ServerShardHandler(ServerShardState state, ProtocolEnvironment environment, ServerLimits limits) {
    this.state = state;
    identity = state.identity();
    this.environment = environment;
    this.limits = limits;
    clientTable = state.clientTable();
    policy =
        identity.descriptor().consistency().isSync()
            ? new ServerSyncPolicy(this)
            : new ServerAsyncPolicy(this);
    snapshotRelay = new ServerSnapshotRelay(this, state, environment, 2 * limits.peerTimeoutNs());
    clientTable
        .members()
        .forEach(row -> dropDeadlines.put(row, environment.nowNs() + limits.peerTimeoutNs()));
  }

  List<ClientConnection> clients() {
    return List.copyOf(connections.values());
  }

  @Nullable ClientConnection connectionOf(ClientRecord row) {
    return connections.get(row.id);
  }

  /** The clients whose requests are not answered yet, oldest first. */
  List<ClientConnection> pendingClients() {
    pendingClients.removeIf(client -> client.pendingRequest() == null);
    return List.copyOf(pendingClients);
  }

  Answer newAnswer(boolean flag, long number) {
    ServerShardValues values = state.values();
    return new Answer(
        Status.OK, values.version(), values.updates(), flag, number, 0, SnapshotRequest.NONE);
  }

  void attachClient(ClientConnection client, boolean withDescriptor) {
    client.shard = this;
    connections.put(client.id, client);
    ClientRecord row = clientTable.find(client.id);
    if (row != null) {
      row.connected = true;
      dropDeadlines.remove(row);
    }
    Frame body =
        withDescriptor
            ? ServerMessageBodies.of(identity.descriptor().encode())
            : ServerMessageBodies.NONE;
    client.answer(new ReplyStream(newAnswer(true, identity.tensorId()), body));
  }

  void onDisconnected(ClientConnection client, CloseReason closeReason) {
    connections.remove(client.id);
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
    LOG.info("Continuing without rank {} in \"{}\", since {}", row.rank, identity.name(), reason);
    clientTable.setStatus(row, MemberStatus.NON_MEMBER);
  }

  /** Only the first server keeps blobs, and without sync only it tracks members. */
  private boolean accepts(ClientRequest request) {
    boolean sync = identity.descriptor().consistency().isSync();
    if (request instanceof ClientRequest.Register
        || (request instanceof ClientRequest.Push push && push.metadata().isBarrier())) {
      return sync || identity.isFirstServer();
    } else if (request instanceof ClientRequest.SaveResidual
        || request instanceof ClientRequest.RestoreResidual) {
      return sync;
    } else if (request instanceof ClientRequest.AwaitStart
        || request instanceof ClientRequest.PutBlob
        || request instanceof ClientRequest.GetBlob
        || request instanceof ClientRequest.Abort) {
      return identity.isFirstServer();
    }
    return !(request instanceof ClientRequest.Open || request instanceof ClientRequest.Delete);
  }

  long maxBodyBytes(ClientRequest request) {
    if (!accepts(request)) {
      throw new MalformedMessageException(
          "sent a request that this server does not accept for the open tensor");
    } else if (request instanceof ClientRequest.Push push && push.contribution().contributes()) {
      return state.aggregator().maxFrameBytes();
    } else if (request instanceof ClientRequest.PutBlob
        || request instanceof ClientRequest.RestoreResidual) {
      return identity.descriptor().maxBlobBytes();
    }
    return request instanceof ClientRequest.Assign ? identity.assignedBytes() : 0;
  }

  void onRequest(ClientConnection client, ClientRequest request) {
    if (request instanceof ClientRequest.Leave) {
      // Forget the client at once, because it closes the connection right after this.
      Optional.ofNullable(clientTable.find(client.id)).ifPresent(clientTable::remove);
    } else {
      pendingClients.remove(client);
      pendingClients.add(client);
    }
  }

  /** Carries out every pending request that can proceed, and makes the changes durable. */
  void advance() {
    pendingClients().forEach(this::handleRequest);
    if (abort != null && abort.refuse(pendingClients(), state.values().updates())) {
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
    state.sync();
  }

  private void handleRequest(ClientConnection client) {
    ClientRequest request = client.pendingRequest();
    ClientRecord row = clientTable.find(client.id);
    if (request instanceof ClientRequest.Register register) {
      client.answer(newAnswer(true, register(client, register.started(), register.clock())));
    } else if (request instanceof ClientRequest.Unregister) {
      if (row != null && row.isMember()) {
        clientTable.setStatus(row, MemberStatus.NON_MEMBER);
      }
      client.answer(newAnswer(true, 0));
    } else if (request instanceof ClientRequest.Assign assign) {
      if (client.checkValuesSize(identity.range())) {
        state.restore(client.body(), assign.updates(), assign.restoreId());
        client.answer(newAnswer(true, 0));
      }
    } else if (request instanceof ClientRequest.PutBlob put) {
      snapshotRelay.put(client, put);
    } else if (request instanceof ClientRequest.SaveResidual) {
      client.answer(
          new ReplyStream(newAnswer(true, 0))
              .withAttachment(AttachmentKind.BLOB, 0, state.values().residual().toFrame()));
    } else if (request instanceof ClientRequest.RestoreResidual restore) {
      restoreResidual(client, restore.version());
    } else if (request instanceof ClientRequest.Abort abortRequest) {
      Set<Long> clients = new LinkedHashSet<>(connections.keySet());
      clientTable.members().forEach(member -> clients.add(member.id));
      abort = new ServerAbortHandler(abortRequest, clients);
      client.answer(newAnswer(true, 0));
    }
  }

  private void restoreResidual(ClientConnection client, long version) {
    try {
      state.restoreResidual(client.body().load(PagedFrame::new), version);
      client.answer(newAnswer(true, 0));
    } catch (CheckpointException e) {
      client.refuse(Status.MISMATCH, "cannot take " + e.getMessage());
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
        started || row.status() == MemberStatus.ACTIVE
            ? MemberStatus.ACTIVE
            : MemberStatus.REGISTERED);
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
        client.answer(Answer.of(Status.DROPPED));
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
            .noneMatch(row -> row.status() == MemberStatus.ACTIVE && row.connected)) {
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
      clientTable.setStatus(row, MemberStatus.ACTIVE);
      client.answer(newAnswer(row.initialMember, 0));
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
    if (identity.isFirstServer()
        || pendingClients().stream().noneMatch(client -> client.ageNs() > limits.peerTimeoutNs())) {
      return false;
    }
    List<ClientRecord> idle =
        policy.awaitedMembers().stream()
            .filter(row -> row.status() == MemberStatus.REGISTERED)
            .toList();
    idle.forEach(row -> drop(row, "it has yet to start"));
    return !idle.isEmpty();
  }

  /** Handles timeouts and sends notices. Returns whether {@link #advance} should run. */
  boolean tick() {
    snapshotRelay.tick();
    boolean dropped = dropUnstartedMembers();
    long nowNs = environment.nowNs();
    for (ClientRecord row : List.copyOf(dropDeadlines.keySet())) {
      if (nowNs >= requireNonNull(dropDeadlines.get(row))) {
        dropDeadlines.remove(row);
        drop(row, "its connection is lost");
        dropped = true;
      }
    }
    sendWaitNotices();
    return dropped || !clientsAtStartBarrier().isEmpty();
  }

  private void sendWaitNotices() {
    List<ClientConnection> longWaiting =
        pendingClients().stream().filter(client -> client.ageNs() > NOTICE_DELAY_NS).toList();
    if (longWaiting.isEmpty()) {
      return;
    }
    List<ClientRecord> awaited = policy.awaitedMembers();
    String notice =
        awaited.isEmpty() ? "" : "waits for " + ConsistencyPolicy.describeRanks(awaited);
    String arrived =
        ConsistencyPolicy.describeRanks(
            clientsAtStartBarrier().stream().map(policy::rowOf).toList());
    for (ClientConnection client : longWaiting) {
      client.sendNotice(
          client.pendingRequest() instanceof ClientRequest.AwaitStart start
              ? "waits for " + start.workers() + " workers, and has only " + arrived
              : notice);
    }
  }

  void close() {
    snapshotRelay.close();
    state.close();
  }
}
