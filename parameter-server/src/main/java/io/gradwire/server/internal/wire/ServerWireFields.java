package io.gradwire.server.internal.wire;

import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.internal.wire.WireReader;
import io.netty.buffer.ByteBuf;
import java.util.Collection;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.Function;

/** Writes and validates the enums, counts and lists that several messages and records share. */
public final class ServerWireFields {
  private ServerWireFields() {}

  /** Writes an enum constant in the form that {@link WireReader#readOrdinal} reads. */
  @SuppressWarnings("EnumOrdinal") // The order of these enums is a part of the format.
  public static ByteBuf writeEnum(ByteBuf out, Enum<?> value) {
    return out.writeByte(value.ordinal());
  }

  public static <T> byte[] encodeList(Collection<T> items, BiConsumer<T, ByteBuf> writer) {
    return WireReader.encode(
        out -> WireReader.writeList(out, items, item -> writer.accept(item, out)));
  }

  public static <T> List<T> decodeList(byte[] bytes, Function<WireReader, T> reader) {
    WireReader in = WireReader.of(bytes);
    return in.readList(() -> reader.apply(in));
  }

  /** Reads a count, and throws if it is negative or so large that sums of it could overflow. */
  public static long readCount(WireReader in) {
    return readAtLeast(0, in);
  }

  static long readAtLeast(long minimum, WireReader in) {
    long number = in.readLong();
    require(number >= minimum && number <= Long.MAX_VALUE / 4);
    return number;
  }

  static void require(boolean valid) {
    if (!valid) {
      throw new MalformedMessageException("sent a value that is out of range");
    }
  }
}
