package io.gradwire.internal.wire;

import io.gradwire.compress.Frame;
import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/**
 * An outgoing message of any length, made of a header and a body. It is sent in chunks, one
 * transport message each, and a {@link ChunkedMessageAssembler} puts it together again. A chunk
 * reads its part of the body only when it is sent, so the body is never copied as a whole.
 *
 * <pre>
 * first:  | header | body's length u64 | bytes... |
 * later:  | 0 u32 | bytes... |
 * </pre>
 */
public final class ChunkedMessage {
  /** The most body bytes in one chunk. */
  public static final int CHUNK_BYTES = 256 << 10;

  /** The first byte of every chunk after the first. No header starts with it. */
  public static final int CONTINUATION = 0;

  /** Leaves room for the count that a link between workers writes into every message. */
  static final int CONTINUATION_HEADER_BYTES = Integer.BYTES;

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

  public long unsentBodyBytes() {
    return body.size() - sentBytes;
  }

  /** Queues the next chunk on the main stream, and returns its size on the wire. */
  public int sendNext(Connection connection, ProtocolEnvironment environment) {
    ByteBuf chunk = nextChunk(environment);
    int wireBytes = Connection.FRAMING_BYTES + chunk.readableBytes();
    connection.send(chunk);
    return wireBytes;
  }

  /** Returns the next chunk, which the caller must send. */
  public ByteBuf nextChunk(ProtocolEnvironment environment) {
    int headerBytes = header == null ? CONTINUATION_HEADER_BYTES : header.length;
    int maxChunkBytes =
        Math.min(CHUNK_BYTES, (Connection.MAX_MESSAGE_BYTES - headerBytes) & -Float.BYTES);
    int count = (int) Math.min(maxChunkBytes, unsentBodyBytes());
    ByteBuf message = environment.allocate(headerBytes + count);
    try {
      if (header == null) {
        message.writeIntLE(CONTINUATION);
      } else {
        message.writeBytes(header);
      }
      if (count > 0) {
        body.read(sentBytes, message.nioBuffer(headerBytes, count));
      }
    } catch (RuntimeException | Error e) {
      message.release();
      throw e;
    }
    header = null;
    sentBytes += count;
    return message.writerIndex(headerBytes + count);
  }
}
