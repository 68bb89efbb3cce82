package io.gradwire.transport.internal.relay;

import io.gradwire.transport.internal.Connection;
import io.gradwire.transport.internal.Parcel;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A message between a worker and a relay.
 *
 * <pre>
 * | kind u8 | serial u64 | name u64 | a fingerprint, a ticket, or nothing |
 * </pre>
 *
 * @param serial the caller's, by which it knows the answer
 */
@SuppressWarnings("ArrayRecordComponent") // Never compared.
record Note(Kind kind, long serial, long name, byte[] rest) {
  /** What a worker dials a relay with. */
  static final String GREETING = "relay";

  private static final int HEADER_BYTES = 1 + 2 * Long.BYTES;
  private static final int MAX_BYTES = 128;
  private static final List<Kind> KINDS = List.of(Kind.values());

  /** Their places are their codes. */
  enum Kind {
    /** To the relay: this worker answers to the name, or no longer does. */
    REGISTER,
    WITHDRAW,
    /** To the relay: asks for the worker of this key and name. */
    FIND,
    /** To that worker and back, with the number of the caller's line in place of the name. */
    RING,
    /** To the caller, once the ring has come back. */
    FOUND,
    MISSING,
    /** To the relay: asks for a socket to the worker of this key and name. */
    OPEN,
    /** To the caller. Without a ticket, the relay is full. */
    TICKET,
    /** To the worker that is wanted, with its ticket. */
    CALL
  }

  Note(Kind kind, long serial, long name) {
    this(kind, serial, name, new byte[0]);
  }

  /** Drops it if the other side has not read a megabyte of earlier ones. Every wait ends anyway. */
  void sendOn(Connection connection) {
    if (connection.isWritable()) {
      ByteBuf out = Unpooled.buffer(HEADER_BYTES + rest.length);
      out.writeByte(KINDS.indexOf(kind)).writeLongLE(serial).writeLongLE(name).writeBytes(rest);
      connection.send(out);
      connection.flush();
    }
  }

  /** Closes the parcel, and returns null if it holds no note. */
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
