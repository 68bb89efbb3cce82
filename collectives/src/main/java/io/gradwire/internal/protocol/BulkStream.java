package io.gradwire.internal.protocol;

import io.gradwire.compress.Frame;
import io.gradwire.internal.exchange.RoundMessage;
import io.gradwire.internal.settings.WorkerSettings;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.SpooledFrame;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Sends and receives the {@link BulkMessage}s of one link, one at a time, in chunks that respect
 * the link's flow control.
 */
final class BulkStream {
  private static final Logger LOG = LoggerFactory.getLogger(BulkStream.class);
  private static final int CHUNK_BYTES = 256 * 1024;
  private static final int MAX_HEADER_BYTES = 4 << 20;

  /** A position in a bulk message. */
  private static final class Cursor {
    final BulkMessage message;
    long remainingBytes;
    private int part;
    private long offset;

    Cursor(BulkMessage message) {
      this.message = message;
      remainingBytes = message.size();
    }

    /**
     * Copies between the buffer and the message at this position, and advances by the buffer's
     * length.
     */
    void copy(ByteBuffer bytes, boolean receiving) {
      remainingBytes -= bytes.remaining();
      while (bytes.hasRemaining()) {
        Frame frame = message.parts().get(part);
        int count = (int) Math.min(bytes.remaining(), frame.size() - offset);
        ByteBuffer range = bytes.slice(bytes.position(), count);
        if (receiving) {
          ((SpooledFrame) frame).write(offset, range);
        } else {
          frame.read(offset, range);
        }
        bytes.position(bytes.position() + count);
        offset += count;
        if (offset == frame.size()) {
          part++;
          offset = 0;
        }
      }
    }
  }

  private final RemotePeer peer;
  private final FrameSpool spool;

  private final Queue<BulkMessage> queue = new ArrayDeque<>();
  private @Nullable Cursor outgoing;
  private @Nullable Cursor incoming;
  private long unsentBytes;
  private long receivedBytes;

  BulkStream(RemotePeer peer, FrameSpool spool) {
    this.spool = spool;
    this.peer = peer;
  }

  /** Queues a message, whose frames must not change until it has been sent. */
  void send(BulkMessage message) {
    queue.add(message.retain());
    unsentBytes += message.size();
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
    return outgoing == null && queue.isEmpty();
  }

  void cancel() {
    queue.forEach(BulkMessage::release);
    queue.clear();
    release(outgoing);
    outgoing = null;
    unsentBytes = 0;
  }

  /** Drops the incoming message. Returns its kind, or null if there was none. */
  BulkMessage.@Nullable Kind dropIncoming() {
    Cursor dropped = incoming;
    incoming = null;
    release(dropped);
    return dropped == null ? null : dropped.message.kind();
  }

  private static void release(@Nullable Cursor cursor) {
    if (cursor != null) {
      cursor.message.release();
    }
  }

  /** Sends as much as the link accepts. */
  void advance() {
    while (!isIdle() && peer.link.isWritable()) {
      if (outgoing == null) {
        outgoing = new Cursor(queue.remove());
        peer.send(
            new PeerMessage.BulkHeader(
                outgoing.message.kind(),
                outgoing.message.parts().stream().map(Frame::size).toList()));
      }
      int size = (int) Math.min(CHUNK_BYTES, outgoing.remainingBytes);
      Cursor cursor = outgoing;
      try {
        peer.send(PeerMessage.BULK_CHUNK, size, bytes -> cursor.copy(bytes, false));
      } catch (UncheckedIOException e) {
        cancel();
        peer.link.giveUp("cannot be served, since " + e.getMessage());
        return;
      }
      unsentBytes -= size;
      if (cursor.remainingBytes == 0) {
        release(cursor);
        outgoing = null;
      }
    }
  }

  /**
   * Starts receiving a message. If its payloads exceed the limit, this worker has no use for it, so
   * it is skipped and this returns false.
   */
  boolean beginIncoming(PeerMessage.BulkHeader header, long limitBytes) {
    List<Long> sizes = header.sizes();
    if (sizes.isEmpty()
        || sizes.size() > WorkerSettings.MAX_SIZE + 1
        || sizes.get(0) > MAX_HEADER_BYTES
        || Collections.min(sizes) < 0) {
      throw new MalformedMessageException("announced a bulk message with impossible sizes");
    }
    dropIncoming();
    if (sizes.stream().skip(1).mapToDouble(size -> (double) size).sum() > (double) limitBytes) {
      LOG.warn(
          "Skipping a {} from {}, which is larger than anything that this worker expects",
          header.kind(),
          peer.memberInfo);
      return false;
    }
    incoming = new Cursor(BulkMessage.spoolAll(header.kind(), sizes, spool::allocate));
    return true;
  }

  /**
   * Receives a chunk, given with its header. If that completes the message, returns it for the
   * caller to release.
   */
  @Nullable BulkMessage receive(ByteBuf chunk) {
    new WireReader(chunk).skip(RoundMessage.HEADER_BYTES);
    receivedBytes += chunk.readableBytes();
    Cursor cursor = incoming;
    if (cursor == null) {
      return null;
    }
    if (chunk.readableBytes() > cursor.remainingBytes) {
      throw new MalformedMessageException("sent more bytes than it announced for a bulk message");
    }
    cursor.copy(chunk.nioBuffer(), true);
    incoming = cursor.remainingBytes == 0 ? null : cursor;
    return cursor.remainingBytes == 0 ? cursor.message : null;
  }
}
