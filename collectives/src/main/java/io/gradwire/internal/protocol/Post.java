package io.gradwire.internal.protocol;

import io.gradwire.compress.Frame;
import io.gradwire.internal.exchange.Message;
import io.gradwire.internal.settings.Settings;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.FrameSpool;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.internal.wire.SpooledFrame;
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

/** Sends and receives the {@link Letter}s of one link, one at a time, in chunks that respect the link's flow control. */
final class Post {
  private static final Logger LOG = LoggerFactory.getLogger(Post.class);
  private static final int PIECE_BYTES = 256 * 1024;
  private static final int MAX_HEADING_BYTES = 4 << 20;

  /** A position in a bulk message. */
  private static final class Cursor {
    final Letter letter;
    long left;
    private int part;
    private long offset;

    Cursor(Letter letter) {
      this.letter = letter;
      left = letter.size();
    }

    /** Copies between the buffer and the message at this position, and advances by the buffer's length. */
    void walk(ByteBuffer bytes, boolean receiving) {
      left -= bytes.remaining();
      while (bytes.hasRemaining()) {
        Frame frame = letter.parts().get(part);
        int count = (int) Math.min(bytes.remaining(), frame.size() - offset);
        ByteBuffer stretch = bytes.slice(bytes.position(), count);
        if (receiving) {
          ((SpooledFrame) frame).write(offset, stretch);
        } else {
          frame.read(offset, stretch);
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

  private final Peer peer;
  private final FrameSpool spool;

  private final Queue<Letter> queue = new ArrayDeque<>();
  private @Nullable Cursor outgoing;
  private @Nullable Cursor incoming;
  private long unsentBytes;
  private long receivedBytes;

  Post(Peer peer, FrameSpool spool) {
    this.spool = spool;
    this.peer = peer;
  }

  /** Queues a message, whose frames must not change until it has been sent. */
  void send(Letter letter) {
    queue.add(letter.retain());
    unsentBytes += letter.size();
  }

  long unsentBytes() {
    return unsentBytes;
  }

  int unsentLetters() {
    return queue.size();
  }

  long receivedBytes() {
    return receivedBytes;
  }

  boolean isIdle() {
    return outgoing == null && queue.isEmpty();
  }

  void cancel() {
    queue.forEach(Letter::release);
    queue.clear();
    release(outgoing);
    outgoing = null;
    unsentBytes = 0;
  }

  /** Drops the incoming message. Returns its kind, or null if there was none. */
  Letter.@Nullable Kind dropIncoming() {
    Cursor dropped = incoming;
    incoming = null;
    release(dropped);
    return dropped == null ? null : dropped.letter.kind();
  }

  private static void release(@Nullable Cursor cursor) {
    if (cursor != null) {
      cursor.letter.release();
    }
  }

  /** Sends as much as the link accepts. */
  void advance() {
    while (!isIdle() && peer.tether.isWritable()) {
      if (outgoing == null) {
        outgoing = new Cursor(queue.remove());
        peer.send(
            new Signal.Envelope(
                outgoing.letter.kind(),
                outgoing.letter.parts().stream().map(Frame::size).toList()));
      }
      int size = (int) Math.min(PIECE_BYTES, outgoing.left);
      Cursor cursor = outgoing;
      try {
        peer.send(Signal.PIECE, size, bytes -> cursor.walk(bytes, false));
      } catch (UncheckedIOException e) {
        cancel();
        peer.tether.lose("cannot be served, since " + e.getMessage());
        return;
      }
      unsentBytes -= size;
      if (cursor.left == 0) {
        release(cursor);
        outgoing = null;
      }
    }
  }

  /** Starts receiving a message. If its payloads exceed the limit, this worker has no use for it, so it is skipped and this returns false. */
  boolean open(Signal.Envelope envelope, long limitBytes) {
    List<Long> sizes = envelope.sizes();
    if (sizes.isEmpty()
        || sizes.size() > Settings.MAX_SIZE + 1
        || sizes.get(0) > MAX_HEADING_BYTES
        || Collections.min(sizes) < 0) {
      throw new MalformedException("announced a bulk message with impossible sizes");
    }
    dropIncoming();
    if (sizes.stream().skip(1).mapToDouble(size -> (double) size).sum() > (double) limitBytes) {
      LOG.warn(
          "Skipping a {} from {}, which is larger than anything that this worker expects",
          envelope.kind(),
          peer.applicant);
      return false;
    }
    incoming = new Cursor(Letter.collect(envelope.kind(), sizes, spool::allocate));
    return true;
  }

  /** Receives a chunk, given with its header. If that completes the message, returns it for the caller to release. */
  @Nullable Letter receive(ByteBuf piece) {
    new Fields(piece).skip(Message.HEADER_BYTES);
    receivedBytes += piece.readableBytes();
    Cursor cursor = incoming;
    if (cursor == null) {
      return null;
    }
    if (piece.readableBytes() > cursor.left) {
      throw new MalformedException("sent more bytes than it announced for a bulk message");
    }
    cursor.walk(piece.nioBuffer(), true);
    incoming = cursor.left == 0 ? null : cursor;
    return cursor.left == 0 ? cursor.letter : null;
  }
}
