package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.StreamId;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import java.io.IOException;
import java.net.ProtocolException;
import java.util.function.IntFunction;
import org.jspecify.annotations.Nullable;

/**
 * Splits a socket's byte stream into the preamble and frames. A header is validated before its body
 * is allocated. Each body gets its own buffer, so a small message never keeps a large read buffer
 * alive.
 */
final class SocketFrameDecoder {
  static final String WRONG_PROTOCOL =
      "does not speak gradwire's protocol; check the address and the port";

  /** Receives the decoded version and frames. */
  interface Receiver {
    default void onVersion(int version) throws IOException {}

    /** Called before the body is allocated. Throws if such a frame is not allowed now. */
    void onHeader(SocketFrameType type, StreamId stream, int length) throws IOException;

    /** Delivers a complete frame. The receiver must release the body. */
    void onFrame(SocketFrameType type, StreamId stream, ByteBuf body) throws IOException;
  }

  private final Receiver receiver;
  private final IntFunction<ByteBuf> allocator;
  private int preambleRead;
  private int word;
  private int wordBytes;
  private @Nullable SocketFrameType type;
  private StreamId stream = StreamId.MAIN;
  private ByteBuf body = Unpooled.EMPTY_BUFFER;
  private int missingBytes;
  private @Nullable ByteBuf lentBuffer;

  /** If no preamble is expected, the stream starts with a frame. */
  SocketFrameDecoder(Receiver receiver, IntFunction<ByteBuf> allocator, boolean expectPreamble) {
    preambleRead = expectPreamble ? 0 : Hello.PREAMBLE_BYTES;
    this.receiver = receiver;
    this.allocator = allocator;
  }

  /** Reads at least one byte, and at most to the end of one frame. */
  @SuppressWarnings(
      "ReferenceEquality") // ByteBuf.equals compares contents, and identity is needed here.
  void advance(ByteBuf in) throws IOException {
    if (preambleRead < Hello.MAGIC.length()) {
      if (in.readByte() != Hello.MAGIC.charAt(preambleRead++)) {
        throw new IncompatiblePeerException(WRONG_PROTOCOL);
      }
    } else if (type != null) {
      int count = Math.min(missingBytes, in.readableBytes());
      if (in == lentBuffer) {
        in.skipBytes(count);
        body.writerIndex(body.writerIndex() + count);
      } else {
        body.writeBytes(in, count);
      }
      lentBuffer = null;
      missingBytes -= count;
    } else if (readWord(in)) {
      if (preambleRead < Hello.PREAMBLE_BYTES) {
        preambleRead = Hello.PREAMBLE_BYTES;
        receiver.onVersion(word);
      } else {
        beginFrame(word);
      }
    }
    SocketFrameType completedType = type;
    if (completedType != null && missingBytes == 0) {
      ByteBuf completedBody = body;
      type = null;
      body = Unpooled.EMPTY_BUFFER;
      receiver.onFrame(completedType, stream, completedBody);
    }
  }

  /** Returns how many bytes of the current frame have yet to arrive. */
  int missingBytes() {
    return missingBytes;
  }

  /** Returns the stream whose message or fragment has partly arrived, or null. */
  @Nullable StreamId streamInProgress() {
    return type != null && type.isData() ? stream : null;
  }

  /**
   * Returns a buffer for the next socket read, so that {@link #advance} need not copy it. It covers
   * the rest of the current frame and the next frame's header. Returns null between frames. The
   * caller must release it.
   */
  @Nullable ByteBuf lendReadBuffer() {
    lentBuffer =
        missingBytes == 0
            ? null
            : body.retainedSlice(body.writerIndex(), missingBytes + Connection.FRAMING_BYTES)
                .clear();
    return lentBuffer;
  }

  private boolean readWord(ByteBuf in) {
    word = (word >>> Byte.SIZE) | (in.readByte() << 24);
    wordBytes = (wordBytes + 1) % Integer.BYTES;
    return wordBytes == 0;
  }

  private void beginFrame(int header) throws IOException {
    SocketFrameType next = SocketFrameType.of(header);
    StreamId nextStream = SocketFrameType.streamOf(header);
    int length = header >>> Byte.SIZE;
    if (next == null || nextStream == null || !next.isValidLength(length)) {
      throw new ProtocolException(
          "sent a malformed frame (type " + (header & 0xff) + ", " + length + " bytes)");
    }
    receiver.onHeader(next, nextStream, length);
    body = length == 0 ? Unpooled.EMPTY_BUFFER : allocator.apply(length + Connection.FRAMING_BYTES);
    type = next;
    stream = nextStream;
    missingBytes = length;
  }

  void discard() {
    body.release();
    body = Unpooled.EMPTY_BUFFER;
    missingBytes = 0;
  }
}
