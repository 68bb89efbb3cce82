package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.Fields;
import io.gradwire.internal.wire.MalformedException;
import io.netty.buffer.ByteBuf;

/** Writes and validates the enums and counts that several messages share. */
public final class Codes {
  private Codes() {}

  /** Writes an enum constant in the form that {@link Fields#oneOf} reads. */
  @SuppressWarnings("EnumOrdinal") // The order of these enums is a part of the format.
  public static ByteBuf write(ByteBuf out, Enum<?> value) {
    return out.writeByte(value.ordinal());
  }

  /** Returns a count, or throws if it is below the minimum or so large that sums of it could overflow. */
  static long atLeast(long least, long number) {
    require(number >= least && number <= Long.MAX_VALUE / 4);
    return number;
  }

  static void require(boolean possible) {
    if (!possible) {
      throw new MalformedException("sent a value that is out of range");
    }
  }
}
