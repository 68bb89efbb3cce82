package io.gradwire.transport.internal.netty;

import static java.nio.charset.StandardCharsets.UTF_8;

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
 * HELLO:     | window u32 | heartbeat ms u32 | job length u8 | job | greeting |
 * </pre>
 *
 * @param heartbeatMs how often the sender wants to hear something
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared, and handed on once.
record Hello(int windowBytes, int heartbeatMs, String job, byte[] greeting) {
  /** Covers the transport's frames and the messages inside them. */
  static final int VERSION = 1;

  static final int MAX_BYTES = 1024;
  static final int PREAMBLE_BYTES = 12;
  static final String MAGIC = "GRADWIRE";

  private static final int FIXED_BYTES = 9;

  /** Writes the preamble and the frame. */
  void write(ByteBuf out) {
    byte[] name = job.getBytes(UTF_8);
    out.writeCharSequence(MAGIC, UTF_8);
    out.writeIntLE(VERSION)
        .writeIntLE(FrameType.HELLO.header(FIXED_BYTES + name.length + greeting.length));
    out.writeIntLE(windowBytes)
        .writeIntLE(heartbeatMs)
        .writeByte(name.length)
        .writeBytes(name)
        .writeBytes(greeting);
  }

  static Hello read(ByteBuf body) throws ProtocolException {
    if (body.readableBytes() >= FIXED_BYTES) {
      int window = body.readIntLE();
      int heartbeatMs = body.readIntLE();
      int nameBytes = body.readUnsignedByte();
      if (window >= TransportSettings.MIN_WINDOW_BYTES
          && heartbeatMs > 0
          && nameBytes <= body.readableBytes()) {
        String job = body.readCharSequence(nameBytes, UTF_8).toString();
        return new Hello(
            window, heartbeatMs, job.replaceAll("\\p{Cntrl}", "?"), ByteBufUtil.getBytes(body));
      }
    }
    throw new ProtocolException("sent a malformed handshake");
  }
}
