package io.gradwire.server.internal.wire;

import io.gradwire.compress.Frame;
import io.gradwire.internal.wire.ProtocolEnvironment;
import io.gradwire.internal.wire.WireReader;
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
public final class ChunkedMessage {
  /** The most body bytes in one chunk. */
  static final int CHUNK_BYTES = 256 << 10;

  /** The first byte of every chunk after the first. No header starts with it. */
  public static final int CONTINUATION = 0;

  private final Frame body;
  private byte @Nullable [] header;
  private long sentBytes;

  /** The body must not change until it has been sent. */
  public ChunkedMessage(Consumer<ByteBuf> writer, Frame body) {
    this.body = body;
    header = WireReader.encode(writer.andThen(out -> out.writeLongLE(body.size())));
  }

  public boolean isSent() {
    return header == null && sentBytes == body.size();
  }

  /** Queues the next chunk, and returns its size on the wire. */
  public int sendNext(Connection connection, ProtocolEnvironment environment) {
    int headerBytes = header == null ? 1 : header.length;
    int maxChunkBytes =
        Math.min(CHUNK_BYTES, (Connection.MAX_MESSAGE_BYTES - headerBytes) & -Float.BYTES);
    int count = (int) Math.min(maxChunkBytes, body.size() - sentBytes);
    ByteBuf message = environment.allocate(headerBytes + count);
    try {
      if (header == null) {
        message.writeByte(CONTINUATION);
      } else {
        message.writeBytes(header);
      }
      if (count > 0) {
        body.read(sentBytes, message.nioBuffer(headerBytes, count));
      }
      connection.send(message.writerIndex(headerBytes + count).retain());
    } finally {
      message.release();
    }
    header = null;
    sentBytes += count;
    return Connection.FRAMING_BYTES + headerBytes + count;
  }
}
