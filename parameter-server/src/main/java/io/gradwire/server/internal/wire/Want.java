package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.Fields;
import io.netty.buffer.ByteBuf;

/**
 * The tensor data that a client asks for in a pull or with a push.
 * @param version the version that the client holds, or {@link #NONE}
 */
public record Want(Kind kind, long version) {
  public static final long NONE = -1;
  public static final Want NOTHING = new Want(Kind.NOTHING, NONE);

  /** The ordinals are the wire codes, so keep the order. */
  public enum Kind {
    NOTHING,
    /** All values. The client's copy is a mixture of the given version and later ones, so deltas cannot update it. */
    WHOLE,
    /** The deltas since the version, or all values if that is smaller. */
    CHANGES,
    /** Every round since the version, for an averaging-only tensor. */
    ROUNDS
  }

  void write(ByteBuf out) {
    Codes.write(out, kind).writeLongLE(version);
  }

  static Want read(Fields in) {
    return new Want(in.oneOf(Kind.values()), Codes.atLeast(NONE, in.i64()));
  }
}
