package io.gradwire.transport.internal.netty;

import io.gradwire.transport.internal.Connection;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import java.io.IOException;
import java.net.ProtocolException;
import java.util.function.IntFunction;
import org.jspecify.annotations.Nullable;

/**
 * Cuts a stream into its preamble and frames. A header is checked before its body is allocated, and
 * each body gets a buffer of its own, so a small message never pins a large read.
 */
final class Deframer {
  static final String FOREIGN =
      "does not speak gradwire's protocol; check the address and the port";

  /** Takes what the deframer finds. */
  interface Receiver {
    default void version(int version) throws IOException {}

    /** Decides whether such a frame may come now. */
    void announce(FrameType type, int length) throws IOException;

    /** Takes over the body. */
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

  /** Without {@code preamble}, it starts at a frame. */
  Deframer(Receiver receiver, IntFunction<ByteBuf> allocator, boolean preamble) {
    preambleRead = preamble ? 0 : Hello.PREAMBLE_BYTES;
    this.receiver = receiver;
    this.allocator = allocator;
  }

  /** Reads at least one byte, and at most to the end of one frame. */
  @SuppressWarnings("ReferenceEquality") // Buffers are equal by content.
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

  /** How many bytes the frame that is being read still lacks. */
  int missing() {
    return missing;
  }

  /**
   * The place for the next bytes of the stream, which {@link #advance} then need not copy: the rest
   * of the frame that is being read, and the next one's header. Null between frames. The caller
   * releases it.
   */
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
