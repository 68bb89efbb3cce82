package io.gradwire.internal.protocol;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.Frame;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.snapshot.SnapshotLoader;
import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.ChunkedMessageAssembler;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Sends and receives the {@link BulkMessage}s of one link, in order, on its {@link StreamId#STATE}
 * stream. Each is a {@link ChunkedMessage} whose body is its parts, with this header:
 *
 * <pre>
 * | 12 u32 | isHandover bool | count u32 | the size of each part u64 |
 * </pre>
 */
final class BulkStream {
  private static final Logger LOG = LoggerFactory.getLogger(BulkStream.class);
  private static final int FIRST_CHUNK = 12;
  private static final int MAX_HEADER_BYTES = SnapshotLoader.MAX_MANIFEST_BYTES;

  private record Outgoing(BulkMessage message, ChunkedMessage chunks) {}

  private final RemotePeer peer;
  private final ProtocolEnvironment environment;
  private final FrameSpool spool;
  private final RemotePeer.Listener listener;
  private final Queue<Outgoing> queue = new ArrayDeque<>();
  private final ChunkedMessageAssembler chunkReader = new ChunkedMessageAssembler();
  private @Nullable BulkMessage incoming;
  private long unsentBytes;
  private long receivedBytes;

  BulkStream(
      RemotePeer peer,
      ProtocolEnvironment environment,
      FrameSpool spool,
      RemotePeer.Listener listener) {
    this.peer = peer;
    this.environment = environment;
    this.spool = spool;
    this.listener = listener;
  }

  /** Whether a message with this first byte is a chunk of a bulk message. */
  static boolean isKind(int kind) {
    return kind == FIRST_CHUNK || kind == ChunkedMessage.CONTINUATION;
  }

  void send(BulkHeader header, Frame... payloads) {
    send(BulkMessage.of(header, List.of(payloads)));
  }

  /** Queues a message, whose frames must not change until it has been sent. */
  void send(BulkMessage message) {
    ChunkedMessage chunks = new ChunkedMessage(out -> writeHeader(out, message), message);
    queue.add(new Outgoing(message.retain(), chunks));
    unsentBytes += message.size();
  }

  private static void writeHeader(ByteBuf out, BulkMessage message) {
    out.writeIntLE(FIRST_CHUNK).writeBoolean(message.isHandover());
    WireReader.writeList(out, message.parts(), part -> out.writeLongLE(part.size()));
  }

  long unsentBytes() {
    return unsentBytes;
  }

  int unsentMessages() {
    return queue.size();
  }

  long receivedBytes() {
    return receivedBytes;
  }

  boolean isIdle() {
    return queue.isEmpty();
  }

  /** Drops the unsent messages. The peer forgets a partly sent one when the next begins. */
  void cancel() {
    queue.forEach(outgoing -> outgoing.message.release());
    queue.clear();
    unsentBytes = 0;
  }

  /** Sends a message in place of all unsent ones. */
  void endWith(BulkHeader last) {
    cancel();
    send(last);
  }

  /** Sends as much as the link accepts. */
  void advance() {
    try {
      while (!queue.isEmpty() && peer.link.isWritable(StreamId.STATE)) {
        ChunkedMessage chunks = queue.element().chunks;
        long unsentBefore = chunks.unsentBodyBytes();
        peer.link.send(StreamId.STATE, chunks.nextChunk(environment));
        peer.link.flush();
        unsentBytes -= unsentBefore - chunks.unsentBodyBytes();
        if (chunks.isSent()) {
          queue.remove().message.release();
        }
      }
    } catch (UncheckedIOException e) {
      cancel();
      peer.link.giveUp("cannot be served, since " + e.getMessage());
    }
  }

  /** Stores a chunk, and passes the message to the listener if that completes it. */
  void receive(ByteBuf chunk) {
    if (ChunkedMessageAssembler.startsMessage(chunk)) {
      beginIncoming(new WireReader(chunk));
    }
    receivedBytes += chunk.readableBytes();
    BulkMessage message = incoming;
    if (append(chunk) && message != null) {
      incoming = null;
      try {
        listener.onBulkMessage(peer, message);
      } finally {
        message.release();
      }
    }
  }

  private boolean append(ByteBuf chunk) {
    try {
      return chunkReader.append(chunk);
    } catch (UncheckedIOException e) {
      boolean isHandover = requireNonNull(incoming).isHandover();
      dropIncoming();
      listener.onStorageFailure(peer, isHandover, e);
      return false;
    }
  }

  private void beginIncoming(WireReader in) {
    in.skip(Integer.BYTES);
    boolean isHandover = in.readBoolean();
    List<Long> sizes = in.readList(in::readLong);
    long size = in.readLong();
    if (sizes.isEmpty()
        || sizes.size() > WorkerSettings.MAX_SIZE + 1
        || sizes.get(0) > MAX_HEADER_BYTES
        || Collections.min(sizes) < 0
        || Collections.max(sizes) > Long.MAX_VALUE / sizes.size()
        || sizes.stream().mapToLong(Long::longValue).sum() != size) {
      throw new MalformedMessageException("announced a bulk message with impossible sizes");
    }
    dropIncoming();
    incoming = allocate(isHandover, sizes, size - sizes.get(0));
    chunkReader.begin(
        size, incoming == null ? ChunkedMessageAssembler.Target.DISCARD : incoming::write);
  }

  /** Returns null if this worker has no use for so large a message, or no room for it. */
  private @Nullable BulkMessage allocate(boolean isHandover, List<Long> sizes, long payloadBytes) {
    if (payloadBytes > listener.bulkLimitBytes()) {
      LOG.warn(
          "Skipping {} from {}: that is larger than anything that this worker expects",
          isHandover ? "the residuals" : "a result",
          peer.memberInfo);
      if (isHandover) {
        peer.send(new PeerMessage.HandoverAck(false));
      }
      return null;
    }
    try {
      return BulkMessage.spoolAll(isHandover, sizes, spool::allocate);
    } catch (UncheckedIOException e) {
      listener.onStorageFailure(peer, isHandover, e);
      return null;
    }
  }

  /** Frees the incoming message, and skips its remaining chunks. */
  void dropIncoming() {
    if (incoming != null) {
      incoming.release();
    }
    incoming = null;
    chunkReader.discardRest();
  }
}
