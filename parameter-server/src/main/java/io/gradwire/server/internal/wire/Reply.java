package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.gradwire.server.internal.terms.Range;
import io.netty.buffer.ByteBuf;

/** The head of a server's message. */
public sealed interface Reply {
  void write(ByteBuf out);

  /** How a request ended. A status's place in this list is its code. */
  enum Status {
    OK,
    /** The server lacks the tensor, and asks this client for its values. */
    WANTED,
    /** The client is no member, and its push was not applied. */
    DROPPED,
    /** The rounds or the handout that it asked for are no longer kept. */
    GONE,
    /** No member is there to make a snapshot. */
    NOBODY,
    /** There is no such tensor. After this and the rest, the server hangs up. */
    MISSING,
    /** A limit has been reached. */
    FULL,
    /** The client disagrees with the server or with other members. */
    MISMATCH,
    /** The server no longer has what the client relies on. */
    LOST,
    /** The client broke the protocol. */
    BROKE;

    public boolean isRefusal() {
      return compareTo(MISSING) >= 0;
    }
  }

  /** What the server asks of a member whose round has closed, for the sake of a joiner. */
  enum Errand {
    NONE,
    /** Put a snapshot, while the rounds go on. */
    DONATE,
    /** Put a snapshot before the next push. */
    DONATE_FIRST
  }

  /**
   * Ends a request. If the server has something to say, that is its body, as a phrase that follows
   * the server's name.
   *
   * @param version of the values that were sent, or else the newest
   * @param flag after an open, whether members are at work; after a muster, whether the client is
   *     among the founders; after a push or pull, whether the values that were sent are exactly
   *     those of the version
   * @param number after an open or a delete, the tensor's life; after a push that was applied by
   *     itself, its staleness, or -1 if it was left out; after an enter, and a pull under sync, the
   *     member's clock, or -1 for no member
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

  /** What an enclosure's body is. A kind's place in this list is its code. */
  enum Kind {
    /** A frame that takes the tensor to the version. */
    CHANGE,
    /** The {@link Verdict} of the round that made the version, or of a meeting. */
    VERDICT,
    HANDOUT,
    DECLARATION,
    /** A phrase that says what the request is waiting for. */
    NOTICE
  }

  /** Something that comes before the answer. */
  record Enclosure(Kind kind, long version) implements Reply {
    @Override
    public void write(ByteBuf out) {
      Codes.write(out.writeByte(2), kind).writeLongLE(version);
    }
  }

  /**
   * Its body is fp32 values of a version, from an offset on in the order of {@link Range#inOrder}.
   * It is one message, since the next version may overwrite them.
   */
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
