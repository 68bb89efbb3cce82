package io.gradwire.server.internal.handler;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.codec.CorruptAddendException;
import io.gradwire.internal.exchange.CallSignature;
import io.gradwire.internal.exchange.RoundContributionMetadata;
import io.gradwire.server.internal.state.ClientRecord;
import io.gradwire.server.internal.state.ClientRecord.MemberStatus;
import io.gradwire.server.internal.state.ClientTable;
import io.gradwire.server.internal.state.ServerShardState;
import io.gradwire.server.internal.state.ServerShardValues;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.ServerMessageBodies;
import io.gradwire.server.internal.wire.ServerReply.Answer;
import io.gradwire.server.internal.wire.ServerReply.AttachmentKind;
import io.gradwire.server.internal.wire.ServerReply.SnapshotRequest;
import io.gradwire.server.internal.wire.ServerReply.Status;
import io.gradwire.server.internal.wire.ServerRoundParticipants;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Collectors;

/**
 * Decides when a {@link ServerShardHandler} applies and answers its pushes and pulls. {@link
 * ServerSyncPolicy} implements synchronous rounds, and {@link ServerAsyncPolicy} implements {@code
 * ssp} and {@code async}.
 */
abstract class ConsistencyPolicy {
  private static final int RANKS_SHOWN = 8;

  /** The order in which pushes are summed. */
  static final Comparator<ClientConnection> BY_RANK =
      Comparator.comparingInt(ClientConnection::rank).thenComparingLong(client -> client.id);

  final ServerShardHandler shard;
  final ServerShardState shardState;
  final ClientTable clientTable;

  ConsistencyPolicy(ServerShardHandler shard) {
    this.shard = shard;
    shardState = shard.state;
    clientTable = shardState.clientTable();
  }

  /** Returns the clock for a client that becomes a member now. */
  abstract long initialClock(long earliest);

  /** Applies and answers every pending push and pull that can proceed. */
  abstract void advance();

  /** The members that the others are waiting for. */
  abstract List<ClientRecord> awaitedMembers();

  static ClientRequest.Push pushOf(ClientConnection client) {
    return (ClientRequest.Push) requireNonNull(client.pendingRequest());
  }

  ClientRecord rowOf(ClientConnection client) {
    return clientTable.getOrCreate(client.id, client.rank());
  }

  /**
   * Marks the client's push as applied in its row, which is journalled with the shard's next
   * record.
   */
  void markApplied(ClientConnection client, long version, long summaryNumber, long staleness) {
    ClientRecord row = rowOf(client);
    row.serial = pushOf(client).serial();
    row.version = version;
    row.summaryNumber = summaryNumber;
    row.staleness = staleness;
    row.newcomer = false;
    clientTable.markChanged(row);
  }

  /**
   * Answers a push that has been applied, either just now or before a crash or a broken connection.
   */
  void acknowledge(ClientConnection client, ClientRecord row, SnapshotRequest snapshotRequest) {
    ServerShardValues values = shardState.values();
    ReplyStream reply =
        ReplyStream.of(
            new Answer(
                Status.OK,
                values.version(),
                values.updates(),
                true,
                row.staleness,
                row.lead,
                snapshotRequest),
            shardState,
            pushOf(client).pullSpec());
    byte[] summary = shardState.summary(row.summaryNumber);
    client.answer(
        summary == null
            ? reply
            : reply.withAttachment(AttachmentKind.SUMMARY, row.version, summary));
  }

  void answerPull(ClientConnection client, ClientRequest.Pull pull, long clock) {
    client.answer(ReplyStream.of(shard.newAnswer(true, clock), shardState, pull.pullSpec()));
  }

  /**
   * Returns whether the pushes of a round or barrier all have the same signature, and their notes
   * fit in a summary. A newcomer that differs from the established members is dropped, since it may
   * only have joined at the wrong moment. After any other mismatch, all pushers are refused.
   */
  boolean checkAgreement(List<ClientConnection> pushers) {
    ClientConnection reference =
        pushers.stream()
            .filter(client -> !rowOf(client).newcomer)
            .findFirst()
            .orElse(pushers.get(0));
    CallSignature signature = pushOf(reference).metadata().signature();
    List<ClientConnection> differing =
        pushers.stream()
            .filter(client -> pushOf(client).metadata().signature().hash() != signature.hash())
            .toList();
    for (ClientConnection other : differing) {
      String mismatch =
          "finds that "
              + signature.describeDifference(
                  "rank " + reference.rank(),
                  "rank " + other.rank(),
                  pushOf(other).metadata().signature());
      if (!rowOf(other).newcomer || rowOf(reference).newcomer) {
        pushers.forEach(client -> client.refuse(Status.MISMATCH, mismatch));
        return false;
      }
      clientTable.setStatus(rowOf(other), MemberStatus.NON_MEMBER);
      other.answer(new ReplyStream(Answer.of(Status.DROPPED), ServerMessageBodies.of(mismatch)));
    }
    return differing.isEmpty() && checkNotesFit(pushers);
  }

  private static boolean checkNotesFit(List<ClientConnection> pushers) {
    long noteBytes =
        pushers.stream().mapToLong(each -> pushOf(each).metadata().note().length).sum();
    boolean fit = ServerRoundParticipants.fits(pushers.size(), noteBytes);
    if (!fit) {
      String limit = "takes %d bytes of notes in one round; use fewer workers";
      pushers.forEach(
          each -> each.refuse(Status.LIMIT_REACHED, limit, ServerRoundParticipants.MAX_BYTES));
    }
    return fit;
  }

  /** Builds a round's summary. {@code usable} says whether the contributions could be applied. */
  ServerRoundParticipants summarize(List<ClientConnection> pushers, boolean usable) {
    boolean contributed =
        usable && pushers.stream().anyMatch(client -> pushOf(client).contribution().contributes());
    List<ServerRoundParticipants.Participant> participants = new ArrayList<>();
    double total = 0;
    for (ClientConnection client : pushers) {
      ClientRequest.Push push = pushOf(client);
      ClientRecord row = rowOf(client);
      RoundContributionMetadata.Status status =
          push.contribution().contributes() && !usable
              ? RoundContributionMetadata.Status.NOT_FINITE
              : push.contribution().status();
      total += usable ? push.contribution().weight() : 0;
      byte[] note = push.metadata().note();
      boolean repeatsFirstNote =
          contributed && !participants.isEmpty() && Arrays.equals(note, participants.get(0).note());
      participants.add(
          new ServerRoundParticipants.Participant(
              row.rank,
              status,
              row.newcomer && !row.initialMember,
              repeatsFirstNote ? new byte[0] : note));
    }
    return new ServerRoundParticipants(participants, total);
  }

  static void refuseCorrupt(ClientConnection client, CorruptAddendException e) {
    client.refuse(Status.PROTOCOL_ERROR, "cannot decode this client's push: " + e.getMessage());
  }

  static String describeRanks(Collection<ClientRecord> rows) {
    String shown =
        rows.stream()
            .map(row -> row.rank)
            .sorted()
            .limit(RANKS_SHOWN)
            .map(String::valueOf)
            .collect(Collectors.joining(", "));
    return (rows.size() == 1 ? "rank " : "ranks ")
        + shown
        + (rows.size() > RANKS_SHOWN ? " and " + (rows.size() - RANKS_SHOWN) + " more" : "");
  }
}
