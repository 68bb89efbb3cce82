package io.gradwire.server.internal.handler;

import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.server.internal.state.ClientRecord;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.ServerReply.Answer;
import io.gradwire.server.internal.wire.ServerReply.SnapshotRequest;
import io.gradwire.server.internal.wire.ServerReply.Status;
import io.gradwire.server.internal.wire.ServerRoundParticipants;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/**
 * The policy for {@code sync}, under which every member takes part in every round. Round r produces
 * version r + 1, and completes once each member has pushed in it or has a later clock.
 *
 * <p>Each server tracks its own members. A client that registers takes the highest of its servers'
 * open rounds as its clock. The other servers catch up without it, so servers cannot deadlock by
 * waiting for the same client in different rounds.
 */
final class ServerSyncPolicy extends ConsistencyPolicy {
  /**
   * A tensor's servers are at most one round apart, unless one was restored from an older state.
   */
  private static final int MAX_SKEW = 4;

  ServerSyncPolicy(ServerShardHandler shard) {
    super(shard);
  }

  private long openRound() {
    return shardState.values().version();
  }

  @Override
  long initialClock(long earliest) {
    return Math.max(openRound(), Math.min(earliest, openRound() + MAX_SKEW));
  }

  @Override
  void advance() {
    do {
      shard.pendingClients().forEach(this::handleRequest);
    } while (tryCompleteRound());
  }

  private void handleRequest(ClientConnection client) {
    ClientRecord row = clientTable.find(client.id);
    boolean isMember = row != null && row.isMember();
    if (client.pendingRequest() instanceof ClientRequest.Pull pull) {
      if (row == null || !isMember) {
        answerPull(client, pull, -1);
      } else if (skipTo(client, row, pull.clock()) && openRound() >= pull.clock()) {
        answerPull(client, pull, Math.max(row.clock, openRound()));
      }
    } else if (client.pendingRequest() instanceof ClientRequest.Push push) {
      // Invariant: a repeated push is not applied again.
      if (row != null && push.serial() <= row.serial) {
        acknowledge(client, row, SnapshotRequest.NONE);
      } else if (row == null || !isMember || push.clock() < Math.max(row.clock, openRound())) {
        client.answer(Answer.of(Status.DROPPED));
      } else {
        skipTo(client, row, push.clock());
      }
    }
  }

  /**
   * Advances a member's clock, or refuses the client and returns false if it is too far ahead. This
   * is not journalled, since the client repeats its request after a crash.
   */
  private boolean skipTo(ClientConnection client, ClientRecord row, long clock) {
    if (clock > openRound() + MAX_SKEW) {
      client.refuse(
          Status.STATE_LOST,
          "is at round %d, and the tensor's other servers at %d; restore all of their state"
              + " folders from copies taken at the same time",
          openRound(),
          clock);
      return false;
    }
    row.clock = Math.max(row.clock, clock);
    return true;
  }

  private @Nullable ClientConnection pusher(ClientRecord row) {
    ClientConnection client = shard.connectionOf(row);
    return client != null
            && client.pendingRequest() instanceof ClientRequest.Push push
            && push.clock() == openRound()
        ? client
        : null;
  }

  private boolean isAwaited(ClientRecord row) {
    return row.clock <= openRound() && pusher(row) == null;
  }

  @Override
  List<ClientRecord> awaitedMembers() {
    return clientTable.members().stream().filter(this::isAwaited).toList();
  }

  /** Completes the open round if it waits for no member. Returns whether anything changed. */
  private boolean tryCompleteRound() {
    if (clientTable.members().isEmpty()
        || clientTable.members().stream().anyMatch(this::isAwaited)) {
      return false;
    }
    List<ClientConnection> pushers =
        clientTable.members().stream()
            .map(this::pusher)
            .filter(Objects::nonNull)
            .sorted(BY_RANK)
            .toList();
    if (!pushers.isEmpty() && !checkAgreement(pushers)) {
      return true;
    }
    List<ClientConnection> contributors =
        pushers.stream().filter(client -> pushOf(client).contribution().contributes()).toList();
    boolean usable;
    try {
      usable =
          !contributors.isEmpty()
              && shardState
                  .aggregator()
                  .combine(
                      pushers.stream().map(client -> pushOf(client).contribution()).toList(),
                      contributors.stream().map(ClientConnection::body).toList());
    } catch (CorruptAddendException e) {
      refuseCorrupt(contributors.get(e.addendIndex()), e);
      return true;
    }
    ServerRoundParticipants summary = summarize(pushers, usable);
    pushers.forEach(
        client -> markApplied(client, openRound() + 1, shardState.nextSummaryNumber(), 0));
    if (usable) {
      shardState.update(pushOf(contributors.get(0)).rate(), 1, summary);
    } else {
      shardState.recordEmptyRound(summary);
    }
    SnapshotRequest snapshotRequest = shard.snapshotRelay.snapshotRequest();
    for (ClientConnection client : pushers) {
      acknowledge(client, rowOf(client), snapshotRequest);
      snapshotRequest = SnapshotRequest.NONE;
    }
    return true;
  }
}
