package io.gradwire.server.internal.handler;

import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.server.internal.state.ServerShardState;
import io.gradwire.server.internal.store.RequestBody;
import io.gradwire.server.internal.wire.ClientRequest;
import io.gradwire.server.internal.wire.PullSpec;
import io.gradwire.server.internal.wire.PushMetadata;
import io.gradwire.server.internal.wire.ServerReply;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Passes a worker's state to other workers. A server that only averages holds no model, so a joiner
 * gets a member's. It keeps one snapshot, in the spool and not in the journal: after a restart the
 * joiner asks again.
 *
 * <p>Under ssp and async the server holds the weights, and a joiner gets only the latest note that
 * came with an update. A server that has none asks the members for one.
 */
final class ServerSnapshotRelay {
  private final ServerShardHandler shard;
  private final ServerShardState shardState;
  private final ProtocolEnvironment environment;
  private final long retentionNs;
  private @Nullable RequestBody stored;
  private ClientRequest.PutBlob storedHeader =
      new ClientRequest.PutBlob(PullSpec.NO_VERSION, false);
  private long lastUsedNs;
  private byte[] note = PushMetadata.NONE.note();

  ServerSnapshotRelay(
      ServerShardHandler shard,
      ServerShardState shardState,
      ProtocolEnvironment environment,
      long retentionNs) {
    this.shard = shard;
    this.shardState = shardState;
    this.environment = environment;
    this.retentionNs = retentionNs;
  }

  private List<ClientConnection> joiners() {
    return shard.pendingClients().stream()
        .filter(
            client ->
                client.pendingRequest() instanceof ClientRequest.GetBlob get
                    && get.version() == PullSpec.NO_VERSION)
        .toList();
  }

  private static boolean blocksRounds(ClientConnection joiner) {
    return joiner.pendingRequest() instanceof ClientRequest.GetBlob get && get.blocksRounds();
  }

  private boolean passesNotes() {
    return !shardState.identity().descriptor().consistency().isSync();
  }

  /** An empty note means that its worker has no news. */
  void keepNote(byte[] latest) {
    note = latest.length > 0 ? latest : note;
  }

  /** A new job begins. */
  void forgetNote() {
    note = PushMetadata.NONE.note();
  }

  /** What to ask of one member of the round that has just closed, or of one that has pushed. */
  ServerReply.SnapshotRequest snapshotRequest() {
    if (passesNotes()) {
      return note.length == 0
          ? ServerReply.SnapshotRequest.IN_BACKGROUND
          : ServerReply.SnapshotRequest.NONE;
    }
    List<ClientConnection> joiners = joiners();
    return joiners.isEmpty()
        ? ServerReply.SnapshotRequest.NONE
        : joiners.stream().anyMatch(ServerSnapshotRelay::blocksRounds)
            ? ServerReply.SnapshotRequest.BEFORE_NEXT_PUSH
            : ServerReply.SnapshotRequest.IN_BACKGROUND;
  }

  void put(ClientConnection client, ClientRequest.PutBlob put) {
    if (put.version() >= storedHeader.version()) {
      close();
      stored = client.takeBody();
      storedHeader = put;
      lastUsedNs = environment.nowNs();
    }
    client.answer(ServerReply.Answer.of(ServerReply.Status.OK));
    if (put.snapshot() && !shardState.values().deltaLog().covers(storedHeader.version())) {
      // The rounds since the snapshot are no longer kept, so these joiners must ask again and block
      // the rounds.
      joiners().stream()
          .filter(joiner -> !blocksRounds(joiner))
          .forEach(joiner -> joiner.answer(ServerReply.Answer.of(ServerReply.Status.EXPIRED)));
    }
  }

  void get(ClientConnection client, ClientRequest.GetBlob get) {
    RequestBody blob = stored;
    if (get.version() != PullSpec.NO_VERSION) {
      if (blob != null && !storedHeader.snapshot() && storedHeader.version() == get.version()) {
        send(client, blob);
      } else {
        client.answer(ServerReply.Answer.of(ServerReply.Status.EXPIRED));
      }
    } else if (passesNotes()) {
      sendNote(client);
    } else if (!shardState.clientTable().hasActiveMembers()) {
      client.answer(ServerReply.Answer.of(ServerReply.Status.NO_DONOR));
    } else if (blob != null
        && storedHeader.snapshot()
        && (get.blocksRounds()
            ? storedHeader.version() == shardState.values().version()
            : shardState.values().deltaLog().covers(storedHeader.version()))) {
      if (get.blocksRounds()) {
        shard.register(client, false, 0);
      }
      send(client, blob);
    }
  }

  /**
   * A joiner asks again after EXPIRED, since the first workers send a note with their next push.
   */
  private void sendNote(ClientConnection client) {
    if (note.length > 0) {
      client.answer(
          new ReplyStream(ServerReply.Answer.of(ServerReply.Status.OK))
              .withAttachment(ServerReply.AttachmentKind.BLOB, 0, note));
    } else {
      boolean mayCome =
          shardState.clientTable().members().stream().anyMatch(row -> row.initialMember);
      client.answer(
          ServerReply.Answer.of(
              mayCome ? ServerReply.Status.EXPIRED : ServerReply.Status.NO_DONOR));
    }
  }

  private void send(ClientConnection client, RequestBody blob) {
    long version = storedHeader.version();
    client.answer(
        new ReplyStream(
            ServerReply.Answer.of(ServerReply.Status.OK)
                .with(ServerReply.Status.OK, version, true)) {
          private boolean begun;

          @Override
          @Nullable ChunkedMessage next() {
            if (begun) {
              return null;
            }
            begun = true;
            if (!isStillStored(blob)) {
              onInvalidated();
              return null;
            }
            validWhile(() -> isStillStored(blob));
            return attachment(ServerReply.AttachmentKind.SNAPSHOT, version, blob);
          }

          @Override
          void onInvalidated() {
            setResult(ServerReply.Status.EXPIRED, version, false);
          }
        });
  }

  @SuppressWarnings(
      "ReferenceEquality") // Two bodies that reuse the same frame are equal, so compare identity.
  private boolean isStillStored(RequestBody blob) {
    lastUsedNs = environment.nowNs();
    return blob == stored;
  }

  /** Frees a blob that nobody has read for the retention time. */
  void tick() {
    if (environment.nowNs() - lastUsedNs > retentionNs) {
      close();
    }
  }

  void close() {
    if (stored != null) {
      stored.close();
      stored = null;
    }
  }
}
