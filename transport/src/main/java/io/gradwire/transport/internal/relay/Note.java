package io.gradwire.transport.internal.relay;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Parcel;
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
 * @param serial chosen by the dialling worker, to match the reply to its request
 * @param name the ID under which a worker is registered at the relay
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared.
record Note(Kind kind, long serial, long name, byte[] rest) {
  /** The hello payload with which a worker connects to a relay. */
  static final String GREETING = "relay";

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
    /** To that worker, which echoes it. The ID field holds the number of the caller's connection. */
    RING,
    /** To the caller, once the probe has been echoed. */
    FOUND,
    MISSING,
    /** To the relay: requests a socket to the worker with this key and ID. */
    OPEN,
    /** To the caller, with its ticket. An empty ticket means that the relay is full. */
    TICKET,
    /** To the worker being dialled, with its ticket. */
    CALL
  }

  Note(Kind kind, long serial, long name) {
    this(kind, serial, name, new byte[0]);
  }

  /** Drops the message if the connection is not writable, as when a megabyte is unread. Every request has a timeout, so nothing hangs. */
  void sendOn(Connection connection) {
    if (connection.isWritable()) {
      ByteBuf out = Unpooled.buffer(HEADER_BYTES + rest.length);
      out.writeByte(KINDS.indexOf(kind)).writeLongLE(serial).writeLongLE(name).writeBytes(rest);
      connection.send(out);
      connection.flush();
    }
  }

  /** Decodes and closes a received message. Returns null if it is malformed. */
  static @Nullable Note read(Parcel parcel) {
    try (parcel) {
      ByteBuf in = parcel.bytes();
      int size = in.readableBytes();
      int code = size < HEADER_BYTES || size > MAX_BYTES ? KINDS.size() : in.readUnsignedByte();
      return code >= KINDS.size()
          ? null
          : new Note(KINDS.get(code), in.readLongLE(), in.readLongLE(), ByteBufUtil.getBytes(in));
    }
  }
}
