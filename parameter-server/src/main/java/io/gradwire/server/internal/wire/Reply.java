package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.server.internal.terms.Range;
import io.netty.buffer.ByteBuf;

/** The header of a message from a server to a client. */
public sealed interface Reply {
  void write(ByteBuf out);

  /** The result of a request. The ordinals are the wire codes, so keep the order. */
  enum Status {
    OK,
    /** The server does not have the tensor yet, and asks this client for the initial values. */
    WANTED,
    /** The client is not a member, and its push was not applied. */
    DROPPED,
    /** The requested rounds or blob are no longer kept. */
    GONE,
    /** There is no active member to make a snapshot. */
    NOBODY,
    /** There is no such tensor. After this status and all later ones, the server closes the connection. */
    MISSING,
    /** The server has reached one of its limits. */
    FULL,
    /** The client's settings or call differ from those of the server or of other members. */
    MISMATCH,
    /** The server has lost state that the client relies on. */
    LOST,
    /** The client violated the protocol. */
    BROKE;

    public boolean isRefusal() {
      return compareTo(MISSING) >= 0;
    }
  }

  /** Whether a member whose round has just completed should upload a snapshot for a joiner. */
  enum Errand {
    NONE,
    /** Upload a snapshot while the rounds continue. */
    DONATE,
    /** Upload a snapshot before the next push. */
    DONATE_FIRST
  }

  /**
   * The last reply to a request. Its body is an optional text, worded to follow the server's name.
   * @param version the version of the values that were sent, or else the newest
   * @param flag after an open, whether there are active members; after the start barrier, whether the client is an initial member; after a push or pull, whether the values sent are exactly those of the version
   * @param number after an open or a delete, the tensor's ID; after a push under ssp or async, its staleness, or -1 if it was left out; after a registration or a pull under sync, the member's clock, or -1 for a non-member
   * @param lead how many pushes the client was ahead of the slowest member
   */
  record Answer(
      Status status, long version, long updates, boolean flag, long number, int lead, Errand errand)
      implements Reply {
    public static final int MAX_PHRASE_BYTES = 8 << 10;

    public static Answer of(Status status) {
      return new Answer(status, 0, 0, false, 0, 0, Errand.NONE);
    }

    public Answer with(Status another, long sentVersion, boolean exact) {
      return new Answer(another, sentVersion, updates, exact, number, lead, errand);
    }

    @Override
    public void write(ByteBuf out) {
      Codes.write(out.writeByte(1), status)
          .writeLongLE(version)
          .writeLongLE(updates)
          .writeBoolean(flag)
          .writeLongLE(number)
          .writeIntLE(lead);
      Codes.write(out, errand);
    }
  }

  /** The content of an attachment's body. The ordinals are the wire codes, so keep the order. */
  enum Kind {
    /** The compressed delta that produced the version, or the round's mean for an averaging-only tensor. */
    CHANGE,
    /** The {@link Verdict} of a barrier, or of the round that produced the version. */
    VERDICT,
    HANDOUT,
    DECLARATION,
    /** A text that says what the request is waiting for. */
    NOTICE
  }

  /** Data that precedes the answer. */
  record Enclosure(Kind kind, long version) implements Reply {
    @Override
    public void write(ByteBuf out) {
      Codes.write(out.writeByte(2), kind).writeLongLE(version);
    }
  }

  /** Precedes a chunk of one version's fp32 values, which starts at an offset in the order of {@link Range#inOrder}. The chunk is a single transport message, because the next version may overwrite the values. */
  record Values(long version, long offset) implements Reply {
    public static final int MAX_LENGTH = Envelope.CHUNK_BYTES / Float.BYTES;

    @Override
    public void write(ByteBuf out) {
      out.writeByte(3).writeLongLE(version).writeLongLE(offset);
    }
  }

  static Reply read(Fields in) {
    return switch (in.u8()) {
      case 1 ->
          new Answer(
              in.oneOf(Status.values()),
              Codes.atLeast(0, in.i64()),
              Codes.atLeast(0, in.i64()),
              in.flag(),
              in.i64(),
              in.i32(),
              in.oneOf(Errand.values()));
      case 2 -> new Enclosure(in.oneOf(Kind.values()), Codes.atLeast(0, in.i64()));
      case 3 -> new Values(Codes.atLeast(0, in.i64()), Codes.atLeast(0, in.i64()));
      default -> throw new MalformedException("sent an unknown reply");
    };
  }
}
