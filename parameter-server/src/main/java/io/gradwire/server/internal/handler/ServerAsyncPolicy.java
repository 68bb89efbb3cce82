package io.gradwire.server.internal.handler;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.server.internal.config.ConsistencyMode;
import io.gradwire.server.internal.state.ClientRecord;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.ServerReply.SnapshotRequest;
import io.gradwire.server.internal.wire.ServerRoundParticipants;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The policy for {@code ssp} and {@code async}, under which workers run at their own speeds. Each
 * push is a separate update, scaled by 1/(1 + s), where s counts the other workers' updates that
 * the pusher had not seen.
 *
 * <p>Only a tensor's first server tracks members. It delays the answer to a worker whose next push
 * would be too far ahead. A client waits for all of its servers, so this bounds the lead on every
 * server. The slowest worker's last push counts only once that worker has confirmed that the other
 * servers have applied it.
 */
final class ServerAsyncPolicy extends ConsistencyPolicy {
  private final int maxLead;
  private final boolean isFirstServer;
  private final boolean needsConfirms;

  /** The lowest clock among the members that are not waiting at a barrier. */
  private long slowestClock;

  private int slowestCount;

  /** How many of the slowest members have not yet confirmed their last push. */
  private int unconfirmedCount;

  ServerAsyncPolicy(ServerShardHandler shard) {
    super(shard);
    ConsistencyMode mode = shard.identity.descriptor().consistency();
    maxLead = mode.maxLead();
    isFirstServer = shard.identity.isFirstServer();
    needsConfirms = shard.identity.count() > 1 && mode.isBounded();
  }

  private @Nullable ClientConnection clientAtBarrier(ClientRecord row) {
    ClientConnection client = shard.connectionOf(row);
    return client != null
            && client.pendingRequest() instanceof ClientRequest.Push push
            && push.metadata().isBarrier()
            && push.serial() > row.serial
        ? client
        : null;
  }

  private boolean isAtInitialMembersBarrier(ClientRecord row) {
    ClientConnection client = clientAtBarrier(row);
    return client != null && pushOf(client).metadata().initialMembersOnly();
  }

  private void findSlowest() {
    slowestClock = Long.MAX_VALUE;
    slowestCount = 0;
    for (ClientRecord row : clientTable.members()) {
      if (row.clock <= slowestClock && clientAtBarrier(row) == null) {
        slowestCount = row.clock == slowestClock ? slowestCount + 1 : 1;
        unconfirmedCount =
            (row.clock == slowestClock ? unconfirmedCount : 0) + (isUnconfirmed(row) ? 1 : 0);
        slowestClock = row.clock;
      }
    }
  }

  private boolean isUnconfirmed(ClientRecord row) {
    if (!needsConfirms) {
      return false;
    }
    ClientConnection client = shard.connectionOf(row);
    return row.serial > (client == null ? 0 : client.confirmedSerial);
  }

  private boolean isTooFarAhead(ClientRecord row) {
    // A worker's own unconfirmed push does not count, since its client waits for all servers
    // anyway.
    int ownUnconfirmed = row.clock == slowestClock && isUnconfirmed(row) ? 1 : 0;
    int inFlight = unconfirmedCount > ownUnconfirmed ? 1 : 0;
    // Invariant: no worker leads by more than the bound.
    return row.isMember() && slowestCount > 0 && row.clock - slowestClock >= maxLead - inFlight;
  }

  @Override
  long initialClock(long earliest) {
    findSlowest();
    return slowestCount == 0 ? 0 : slowestClock;
  }

  @Override
  void advance() {
    boolean progressed = true;
    while (progressed) {
      shard.pendingClients().forEach(this::registerIfNeeded);
      findSlowest();
      progressed = false;
      for (ClientConnection client : shard.pendingClients()) {
        progressed |= handleRequest(client);
      }
      progressed |= tryCompleteBarrier();
    }
  }

  /** Makes a client that is not a member, such as a dropped one, a member when it pushes. */
  private void registerIfNeeded(ClientConnection client) {
    if (isFirstServer
        && client.pendingRequest() instanceof ClientRequest.Push push
        && push.serial() > rowOf(client).serial
        && !rowOf(client).isMember()) {
      shard.register(client, true, 0);
    }
  }

  /**
   * Handles a client's pending request. Returns whether a push was applied, which may unblock other
   * clients.
   */
  private boolean handleRequest(ClientConnection client) {
    if (client.pendingRequest() instanceof ClientRequest.Pull pull) {
      answerPull(client, pull, -1);
    }
    if (!(client.pendingRequest() instanceof ClientRequest.Push push)) {
      return false;
    }
    ClientRecord row = rowOf(client);
    boolean applies =
        push.serial() > row.serial && !push.metadata().isBarrier() && !isTooFarAhead(row);
    if (applies) {
      apply(client, row, push);
    }
    if (!client.isDisconnected() && push.serial() <= row.serial && !isTooFarAhead(row)) {
      acknowledge(
          client,
          row,
          isFirstServer ? shard.snapshotRelay.snapshotRequest() : SnapshotRequest.NONE);
    }
    return applies;
  }

  private void apply(ClientConnection client, ClientRecord row, ClientRequest.Push push) {
    boolean usable;
    try {
      usable =
          push.contribution().contributes()
              && shardState
                  .aggregator()
                  .combine(List.of(push.contribution()), List.of(client.body()));
    } catch (CorruptAddendException e) {
      refuseCorrupt(client, e);
      return;
    }
    shard.snapshotRelay.keepNote(push.metadata().note());
    long version = shardState.values().version();
    long staleness = Math.max(0, version - push.clock());
    markApplied(client, usable ? version + 1 : version, 0, usable ? staleness : -1);
    if (row.clock++ == slowestClock && --slowestCount == 0) {
      findSlowest();
    }
    row.lead = isFirstServer ? (int) Math.min(Integer.MAX_VALUE, row.clock - slowestClock) : 0;
    if (usable) {
      shardState.update(push.rate(), 1f / (1 + staleness), null);
    }
    client.takeBody().close();
  }

  /**
   * Completes a barrier if all expected members have reached it. Returns whether anything changed.
   */
  private boolean tryCompleteBarrier() {
    boolean initialMembersOnly =
        clientTable.members().stream().anyMatch(this::isAtInitialMembersBarrier);
    List<ClientRecord> expected =
        clientTable.members().stream()
            .filter(
                row -> !initialMembersOnly || row.initialMember || isAtInitialMembersBarrier(row))
            .toList();
    if (expected.isEmpty() || expected.stream().anyMatch(row -> clientAtBarrier(row) == null)) {
      return false;
    }
    List<ClientConnection> pushers =
        expected.stream().map(row -> requireNonNull(clientAtBarrier(row))).sorted(BY_RANK).toList();
    if (checkAgreement(pushers)) {
      ServerRoundParticipants summary = summarize(pushers, true);
      for (ClientConnection client : pushers) {
        rowOf(client).clock = 0;
        markApplied(client, shardState.values().version(), shardState.nextSummaryNumber(), -1);
      }
      shardState.recordBarrier(summary);
    }
    return true;
  }

  @Override
  List<ClientRecord> awaitedMembers() {
    findSlowest();
    List<ClientRecord> working =
        clientTable.members().stream().filter(row -> clientAtBarrier(row) == null).toList();
    return working.size() < clientTable.members().size()
        ? working
        : working.stream().filter(row -> row.clock == slowestClock).toList();
  }
}
