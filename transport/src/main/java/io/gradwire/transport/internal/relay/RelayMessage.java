package io.gradwire.transport.internal.relay;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.InboundMessage;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A control message between a worker and a relay.
 *
 * <pre>
 * | kind u8 | request ID u64 | relay ID u64 | a fingerprint, a ticket, or nothing |
 * </pre>
 *
 * @param requestId chosen by the dialling worker, to match the reply to its request
 * @param relayId the ID under which a worker is registered at the relay
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared.
record RelayMessage(Kind kind, long requestId, long relayId, byte[] payload) {
  /** The hello payload with which a worker connects to a relay. */
  static final String HELLO_PAYLOAD = "relay";

  private static final int HEADER_BYTES = 1 + 2 * Long.BYTES;
  private static final int MAX_BYTES = 128;
  private static final List<Kind> KINDS = List.of(Kind.values());

  /** The ordinals are the wire codes. */
  enum Kind {
    /** To the relay: registers this worker under the ID. {@code WITHDRAW} undoes it. */
    REGISTER,
    WITHDRAW,
    /** To the relay: looks up the worker with this key and ID. */
    FIND,
    /**
     * To that worker, which echoes it. The ID field holds the number of the caller's connection.
     */
    PROBE,
    /** To the caller, once the probe has been echoed. */
    FOUND,
    MISSING,
    /** To the relay: requests a socket to the worker with this key and ID. */
    OPEN,
    /** To the caller, with its ticket. An empty ticket means that the relay is full. */
    TICKET,
    /** To the worker being dialled, with its ticket. */
    INCOMING
  }

  RelayMessage(Kind kind, long requestId, long relayId) {
    this(kind, requestId, relayId, new byte[0]);
  }

  /**
   * Drops the message if the connection is not writable, as when a megabyte is unread. Every
   * request has a timeout, so nothing hangs.
   */
  void sendOn(Connection connection) {
    if (connection.isWritable()) {
      ByteBuf out = Unpooled.buffer(HEADER_BYTES + payload.length);
      out.writeByte(KINDS.indexOf(kind))
          .writeLongLE(requestId)
          .writeLongLE(relayId)
          .writeBytes(payload);
      connection.send(out);
      connection.flush();
    }
  }

  /** Decodes and closes a received message. Returns null if it is malformed. */
  static @Nullable RelayMessage read(InboundMessage message) {
    try (message) {
      ByteBuf in = message.bytes();
      int size = in.readableBytes();
      int code = size < HEADER_BYTES || size > MAX_BYTES ? KINDS.size() : in.readUnsignedByte();
      return code >= KINDS.size()
          ? null
          : new RelayMessage(
              KINDS.get(code), in.readLongLE(), in.readLongLE(), ByteBufUtil.getBytes(in));
    }
  }
}
