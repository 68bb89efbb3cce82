package io.gradwire.server.internal.wire;

import static io.gradwire.server.internal.wire.ServerWireFields.readCount;

import io.gradwire.internal.wire.ChunkedMessage;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.gradwire.server.internal.config.ServerShardRange;
import io.netty.buffer.ByteBuf;

/**
 * The header of a message from a server to a client.
 *
 * <p>The first byte is the type:
 *
 * <pre>
 * 1 Answer     | status enum | version u64 | updates u64 | flag bool | number i64 | lead u32 |
 *              | snapshotRequest enum |
 * 2 Attachment | kind enum | version u64 | offset u64, only for VALUES |
 * </pre>
 */
public sealed interface ServerReply {
  void write(ByteBuf out);

  /** The result of a request. The ordinals are the wire codes, so keep the order. */
  enum Status {
    OK,
    /** The request is still pending, and the body says what it waits for. */
    WAITING,
    /** The server does not have the tensor yet, and asks this client for the initial values. */
    NEEDS_VALUES,
    /** The client is not a member, and its push was not applied. */
    DROPPED,
    /** The requested rounds or blob are no longer kept. */
    EXPIRED,
    /** There is no active member to make a snapshot. */
    NO_DONOR,
    /**
     * There is no such tensor. After this status and all later ones, the server closes the
     * connection.
     */
    NOT_FOUND,
    /** The server has reached one of its limits. */
    LIMIT_REACHED,
    /** The client's settings or call differ from those of the server or of other members. */
    MISMATCH,
    /** The server has lost state that the client relies on. */
    STATE_LOST,
    /** The client violated the protocol. */
    PROTOCOL_ERROR;

    public boolean isRefusal() {
      return compareTo(NOT_FOUND) >= 0;
    }
  }

  /** Whether a member whose round has just completed should upload a snapshot for a joiner. */
  enum SnapshotRequest {
    NONE,
    /** Upload a snapshot while the rounds continue. */
    IN_BACKGROUND,
    /** Upload a snapshot before the next push. */
    BEFORE_NEXT_PUSH
  }

  /**
   * The last reply to a request. Its body is an optional text, worded to follow the server's name,
   * or the descriptor for a client that opens a tensor without one.
   *
   * @param version the version of the values that were sent, or else the newest
   * @param flag after the start barrier, whether the client is an initial member; after a push or
   *     pull, whether the values sent are exactly those of the version
   * @param number after an open or a delete, the tensor's ID; after a push under ssp or async, its
   *     staleness, or -1 if it was left out; after a registration or a pull under sync, the
   *     member's clock, or -1 for a non-member
   * @param lead how many pushes the client was ahead of the slowest member
   */
  record Answer(
      Status status,
      long version,
      long updates,
      boolean flag,
      long number,
      int lead,
      SnapshotRequest snapshotRequest)
      implements ServerReply {
    public static final int MAX_DETAIL_BYTES = 8 << 10;

    public static Answer of(Status status) {
      return new Answer(status, 0, 0, false, 0, 0, SnapshotRequest.NONE);
    }

    public Answer with(Status newStatus, long sentVersion, boolean exact) {
      return new Answer(newStatus, sentVersion, updates, exact, number, lead, snapshotRequest);
    }

    @Override
    public void write(ByteBuf out) {
      ServerWireFields.writeEnum(out.writeByte(1), status)
          .writeLongLE(version)
          .writeLongLE(updates)
          .writeBoolean(flag)
          .writeLongLE(number)
          .writeIntLE(lead);
      ServerWireFields.writeEnum(out, snapshotRequest);
    }
  }

  /** The content of an attachment's body. The ordinals are the wire codes, so keep the order. */
  enum AttachmentKind {
    /**
     * A chunk of the version's fp32 values. It is a single transport message, because the next
     * version may overwrite the values.
     */
    VALUES,
    /** The compressed delta that produced the version, or an averaging-only tensor's mean. */
    DELTA,
    /**
     * The {@link ServerRoundParticipants} of a barrier, or of the round that produced the version.
     */
    SUMMARY,
    BLOB,
    /** What a member has uploaded for other workers: its model, or a part of it. */
    SNAPSHOT
  }

  /**
   * Data that precedes the answer.
   *
   * @param offset where values start, in the order of {@link ServerShardRange#inPullOrder}
   */
  record Attachment(AttachmentKind kind, long version, long offset) implements ServerReply {
    public static final int MAX_VALUES = ChunkedMessage.CHUNK_BYTES / Float.BYTES;

    @Override
    public void write(ByteBuf out) {
      ServerWireFields.writeEnum(out.writeByte(2), kind).writeLongLE(version);
      if (kind == AttachmentKind.VALUES) {
        out.writeLongLE(offset);
      }
    }
  }

  static ServerReply read(WireReader in) {
    return switch (in.readU8()) {
      case 1 ->
          new Answer(
              in.readOrdinal(Status.values()),
              readCount(in),
              readCount(in),
              in.readBoolean(),
              in.readLong(),
              in.readInt(),
              in.readOrdinal(SnapshotRequest.values()));
      case 2 -> {
        AttachmentKind kind = in.readOrdinal(AttachmentKind.values());
        yield new Attachment(
            kind, readCount(in), kind == AttachmentKind.VALUES ? readCount(in) : 0);
      }
      default -> throw new MalformedMessageException("sent an unknown reply");
    };
  }
}
