package io.gradwire.server.internal.wire;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.Network;
import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * A head and a body on their way out, a message at a time.
 *
 * <pre>
 * first:  | head | body's length u64 | bytes... |
 * later:  | 0 | bytes... |
 * </pre>
 */
public final class Envelope {
  /** The most bytes of a body in one message. */
  static final int CHUNK_BYTES = 256 << 10;

  /** The first byte of a message that goes on with a body. No head starts with it. */
  public static final int MORE = 0;

  private final Frame body;
  private byte @Nullable [] head;
  private long sent;

  /** The body must not change until it has gone. */
  public Envelope(Consumer<ByteBuf> writer, Frame body) {
    this.body = body;
    head = Fields.encode(writer.andThen(out -> out.writeLongLE(body.size())));
  }

  public boolean isSent() {
    return head == null && sent == body.size();
  }

  /** Queues the next message, and returns what that adds to the connection's bytes. */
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
