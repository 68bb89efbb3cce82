package io.gradwire.transport.internal.netty;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.Site;
import io.gradwire.transport.internal.TransportSettings;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import java.net.ProtocolException;

/**
 * What each side says first. The preamble is the same in every version, so that any two can name
 * each other.
 *
 * <pre>
 * preamble:  | "GRADWIRE" | version u32 |
 * HELLO:     | window u32 | heartbeat ms u32 | job length u8 | job | site length u8 | site | greeting |
 * </pre>
 *
 * @param heartbeatMs how often the sender wants to hear something
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared, and handed on once.
record Hello(int windowBytes, int heartbeatMs, String job, String site, byte[] greeting) {
  /** Covers the transport's frames and the messages inside them. */
  static final int VERSION = 2;

  static final int MAX_BYTES = 1024;
  static final int PREAMBLE_BYTES = 12;
  static final String MAGIC = "GRADWIRE";

  private static final int FIXED_BYTES = 10;

  /** Writes the preamble and the frame. */
  void write(ByteBuf out) {
    byte[] name = job.getBytes(UTF_8);
    out.writeCharSequence(MAGIC, UTF_8);
    out.writeIntLE(VERSION)
        .writeIntLE(
            FrameType.HELLO.header(FIXED_BYTES + name.length + site.length() + greeting.length));
    out.writeIntLE(windowBytes)
        .writeIntLE(heartbeatMs)
        .writeByte(name.length)
        .writeBytes(name)
        .writeByte(site.length())
        .writeBytes(site.getBytes(UTF_8))
        .writeBytes(greeting);
  }

  static Hello read(ByteBuf body) throws ProtocolException {
    if (body.readableBytes() >= FIXED_BYTES) {
      int window = body.readIntLE();
      int heartbeatMs = body.readIntLE();
      String job = readName(body);
      String site = readName(body);
      if (window >= TransportSettings.MIN_WINDOW_BYTES && heartbeatMs > 0 && Site.isName(site)) {
        return new Hello(
            window,
            heartbeatMs,
            job.replaceAll("\\p{Cntrl}", "?"),
            site,
            ByteBufUtil.getBytes(body));
      }
    }
    throw malformed();
  }

  private static String readName(ByteBuf body) throws ProtocolException {
    int length = body.isReadable() ? body.readUnsignedByte() : Integer.MAX_VALUE;
    if (length > body.readableBytes()) {
      throw malformed();
    }
    return body.readCharSequence(length, UTF_8).toString();
  }

  private static ProtocolException malformed() {
    return new ProtocolException("sent a malformed handshake");
  }
}
