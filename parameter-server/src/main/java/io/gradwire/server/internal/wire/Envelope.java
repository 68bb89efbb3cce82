package io.gradwire.server.internal.wire;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * An outgoing request or reply, made of a header and a body. It is sent in chunks, one transport
 * message each:
 *
 * <pre>
 * first:  | header | body's length u64 | bytes... |
 * later:  | 0 | bytes... |
 * </pre>
 */
public final class Envelope {
  /** The most body bytes in one chunk. */
  static final int CHUNK_BYTES = 256 << 10;

  /** The first byte of every chunk after the first. No header starts with it. */
  public static final int MORE = 0;

  private final Frame body;
  private byte @Nullable [] head;
  private long sent;

  /** The body must not change until it has been sent. */
  public Envelope(Consumer<ByteBuf> writer, Frame body) {
    this.body = body;
    head = Fields.encode(writer.andThen(out -> out.writeLongLE(body.size())));
  }

  public boolean isSent() {
    return head == null && sent == body.size();
  }

  /** Queues the next chunk, and returns its size on the wire. */
  public int sendNext(Connection connection, Network network) {
    int headBytes = head == null ? 1 : head.length;
    int room = Math.min(CHUNK_BYTES, (Connection.MAX_MESSAGE_BYTES - headBytes) & -Float.BYTES);
    int count = (int) Math.min(room, body.size() - sent);
    ByteBuf message = network.allocate(headBytes + count);
    try {
      if (head == null) {
        message.writeByte(MORE);
      } else {
        message.writeBytes(head);
      }
      if (count > 0) {
        body.read(sent, message.nioBuffer(headBytes, count));
      }
      connection.send(message.writerIndex(headBytes + count).retain());
    } finally {
      message.release();
    }
    head = null;
    sent += count;
    return Connection.FRAMING_BYTES + headBytes + count;
  }
}
