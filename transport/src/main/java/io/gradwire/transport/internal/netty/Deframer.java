package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import java.io.IOException;
import java.net.ProtocolException;
import java.util.function.IntFunction;
import org.jspecify.annotations.Nullable;

/** Splits a socket's byte stream into the preamble and frames. A header is validated before its body is allocated. Each body gets its own buffer, so a small message never keeps a large read buffer alive. */
final class Deframer {
  static final String FOREIGN =
      "does not speak gradwire's protocol; check the address and the port";

  /** Receives the decoded version and frames. */
  interface Receiver {
    default void version(int version) throws IOException {}

    /** Called before the body is allocated. Throws if such a frame is not allowed now. */
    void announce(FrameType type, int length) throws IOException;

    /** Delivers a complete frame. The receiver must release the body. */
    void frame(FrameType type, ByteBuf body) throws IOException;
  }

  private final Receiver receiver;
  private final IntFunction<ByteBuf> allocator;
  private int preambleRead;
  private int word;
  private int wordBytes;
  private @Nullable FrameType type;
  private ByteBuf body = Unpooled.EMPTY_BUFFER;
  private int missing;
  private @Nullable ByteBuf lent;

  /** If no preamble is expected, the stream starts with a frame. */
  Deframer(Receiver receiver, IntFunction<ByteBuf> allocator, boolean preamble) {
    preambleRead = preamble ? 0 : Hello.PREAMBLE_BYTES;
    this.receiver = receiver;
    this.allocator = allocator;
  }

  /** Reads at least one byte, and at most to the end of one frame. */
  @SuppressWarnings("ReferenceEquality") // ByteBuf.equals compares contents, and identity is needed here.
  void advance(ByteBuf in) throws IOException {
    if (preambleRead < Hello.MAGIC.length()) {
      if (in.readByte() != Hello.MAGIC.charAt(preambleRead++)) {
        throw new IncompatiblePeerException(FOREIGN);
      }
    } else if (type != null) {
      int count = Math.min(missing, in.readableBytes());
      if (in == lent) {
        in.skipBytes(count);
        body.writerIndex(body.writerIndex() + count);
      } else {
        body.writeBytes(in, count);
      }
      lent = null;
      missing -= count;
    } else if (readWord(in)) {
      if (preambleRead < Hello.PREAMBLE_BYTES) {
        preambleRead = Hello.PREAMBLE_BYTES;
        receiver.version(word);
      } else {
        begin(word);
      }
    }
    FrameType complete = type;
    if (complete != null && missing == 0) {
      ByteBuf whole = body;
      type = null;
      body = Unpooled.EMPTY_BUFFER;
      receiver.frame(complete, whole);
    }
  }

  /** Returns how many bytes of the current frame have yet to arrive. */
  int missing() {
    return missing;
  }

  /** Returns a buffer for the next socket read, so that {@link #advance} need not copy it. It covers the rest of the current frame and the next frame's header. Returns null between frames. The caller must release it. */
  @Nullable ByteBuf lendRoom() {
    lent =
        missing == 0
            ? null
            : body.retainedSlice(body.writerIndex(), missing + Connection.FRAMING_BYTES).clear();
    return lent;
  }

  private boolean readWord(ByteBuf in) {
    word = (word >>> Byte.SIZE) | (in.readByte() << 24);
    wordBytes = (wordBytes + 1) % Integer.BYTES;
    return wordBytes == 0;
  }

  private void begin(int header) throws IOException {
    FrameType next = FrameType.of(header);
    int length = header >>> Byte.SIZE;
    if (next == null || !next.fits(length)) {
      throw new ProtocolException(
          "sent a malformed frame (type " + (header & 0xff) + ", " + length + " bytes)");
    }
    receiver.announce(next, length);
    body = length == 0 ? Unpooled.EMPTY_BUFFER : allocator.apply(length + Connection.FRAMING_BYTES);
    type = next;
    missing = length;
  }

  void discard() {
    body.release();
    body = Unpooled.EMPTY_BUFFER;
    missing = 0;
  }
}
