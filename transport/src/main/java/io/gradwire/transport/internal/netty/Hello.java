package io.gradwire.transport.internal.netty;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.ErrorText;
import io.gradwire.transport.internal.Site;
import io.gradwire.transport.internal.TransportSettings;
import io.gradwire.transport.internal.trust.PeerRole;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import java.net.ProtocolException;
import java.util.Locale;

/**
 * The handshake message that each side sends first, inside TLS if TLS is used. The preamble is the
 * same in every protocol version, so any two versions can report a mismatch.
 *
 * <pre>
 * preamble:  | "GRADWIRE" | version u32 |
 * HELLO:     | window u32 | heartbeat ms u32 | stripes u8 | token u64 |
 *            | job length u8 | job | site length u8 | site | payload |
 * </pre>
 *
 * @param heartbeatMs how often the sender wants to receive a heartbeat or other data
 * @param maxStripes how many additional sockets the sender allows for this connection
 * @param token identifies the connection; new stripes present the accepting side's token
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared, and the array has one consumer.
record Hello(
    int windowBytes,
    int heartbeatMs,
    int maxStripes,
    long token,
    String job,
    String site,
    byte[] payload) {
  /** The version of both the transport's frames and the messages inside them. */
  static final int VERSION = 4;

  static final int MAX_BYTES = 1024;
  static final int PREAMBLE_BYTES = 12;
  static final String MAGIC = "GRADWIRE";

  private static final int FIXED_BYTES = 19;

  /** Without {@code fullWindow}, the connection gets the minimum window and no stripes. */
  static Hello of(TransportSettings settings, boolean fullWindow, long token, byte[] payload) {
    return new Hello(
        fullWindow ? settings.windowBytes() : TransportSettings.MIN_WINDOW_BYTES,
        HeartbeatTimer.wantedHeartbeatMs(settings.peerTimeout()),
        fullWindow ? settings.maxStripes() : 0,
        token,
        settings.job(),
        settings.site().name(),
        payload);
  }

  /** Writes the preamble and the header of the first frame. */
  static ByteBuf writePreamble(ByteBuf out, SocketFrameType type, int length) {
    out.writeCharSequence(MAGIC, UTF_8);
    return out.writeIntLE(VERSION).writeIntLE(type.header(length));
  }

  /** Writes the preamble and the frame. */
  ByteBuf write(ByteBuf out) {
    byte[] name = job.getBytes(UTF_8);
    return writePreamble(
            out, SocketFrameType.HELLO, FIXED_BYTES + name.length + site.length() + payload.length)
        .writeIntLE(windowBytes)
        .writeIntLE(heartbeatMs)
        .writeByte(maxStripes)
        .writeLongLE(token)
        .writeByte(name.length)
        .writeBytes(name)
        .writeByte(site.length())
        .writeBytes(site.getBytes(UTF_8))
        .writeBytes(payload);
  }

  static Hello read(ByteBuf body) throws ProtocolException {
    if (body.readableBytes() >= FIXED_BYTES) {
      int window = body.readIntLE();
      int heartbeatMs = body.readIntLE();
      int maxStripes = body.readUnsignedByte();
      long token = body.readLongLE();
      String job = readName(body);
      String site = readName(body);
      if (window >= TransportSettings.MIN_WINDOW_BYTES
          && heartbeatMs > 0
          && Site.isValidName(site)) {
        return new Hello(
            window,
            heartbeatMs,
            maxStripes,
            token,
            ErrorText.printable(job),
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

  /** Describes a job name mismatch, as a phrase that follows the sender's name. */
  String describeJobMismatch(String localJob, PeerRole localRole) {
    return String.format(
        Locale.ROOT,
        "belongs to job \"%s\" and %s to job \"%s\"; set the same GRADWIRE_JOB on all"
            + " ranks, and give each job its own port",
        job,
        localRole.selfName(),
        localJob);
  }

  static String describeVersionMismatch(int version, PeerRole localRole) {
    return String.format(
        Locale.ROOT,
        "speaks protocol version %s and %s speaks version %d; run the same gradwire"
            + " everywhere",
        Integer.toUnsignedString(version),
        localRole.selfName(),
        VERSION);
  }
}
