package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;

/** Writes and validates the enums and counts that several messages share. */
public final class WireFields {
  private WireFields() {}

  /** Writes an enum constant in the form that {@link WireReader#readOrdinal} reads. */
  @SuppressWarnings("EnumOrdinal") // The order of these enums is a part of the format.
  public static ByteBuf writeEnum(ByteBuf out, Enum<?> value) {
    return out.writeByte(value.ordinal());
  }

  /**
   * Returns a count, or throws if it is below the minimum or so large that sums of it could
   * overflow.
   */
  static long requireAtLeast(long minimum, long number) {
    require(number >= minimum && number <= Long.MAX_VALUE / 4);
    return number;
  }

  static void require(boolean valid) {
    if (!valid) {
      throw new MalformedMessageException("sent a value that is out of range");
    }
  }
}
