package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.Fields;
import io.netty.buffer.ByteBuf;

/**
 * What a client asks to be sent of the tensor.
 *
 * @param version the one that it holds, or {@link #NONE}
 */
public record Want(Kind kind, long version) {
  public static final long NONE = -1;
  public static final Want NOTHING = new Want(Kind.NOTHING, NONE);

  /** A kind's place in this list is its code. */
  public enum Kind {
    NOTHING,
    /** All values. Those that the client has are at least of the version, but not exactly. */
    WHOLE,
    /** Whichever is smaller: the changes since the version, or all values. */
    CHANGES,
    /** Every round since the version, of a tensor that rounds replace. */
    ROUNDS
  }

  void write(ByteBuf out) {
    Codes.write(out, kind).writeLongLE(version);
  }

  static Want read(Fields in) {
    return new Want(in.oneOf(Kind.values()), Codes.atLeast(NONE, in.i64()));
  }
}
