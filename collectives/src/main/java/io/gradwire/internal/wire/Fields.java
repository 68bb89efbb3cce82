package io.gradwire.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.netty.buffer.ByteBuf;
import java.util.List;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** Reads little-endian fields, and turns any shortfall into a {@link MalformedException}. */
public final class Fields {
  private final ByteBuf bytes;

  public Fields(ByteBuf bytes) {
    this.bytes = bytes;
  }

  /** Writes a u32 length and UTF-8. */
  public static void writeText(ByteBuf out, String text) {
    byte[] encoded = text.getBytes(UTF_8);
    out.writeIntLE(encoded.length).writeBytes(encoded);
  }

  private ByteBuf need(int count) {
    if (count < 0 || count > bytes.readableBytes()) {
      throw new MalformedException("sent a message that is cut short");
    }
    return bytes;
  }

  public int u8() {
    return need(1).readUnsignedByte();
  }

  public int i32() {
    return need(Integer.BYTES).readIntLE();
  }

  public long i64() {
    return need(Long.BYTES).readLongLE();
  }

  public void skip(int count) {
    need(count).skipBytes(count);
  }

  /** Reads text, without the characters that could steer a terminal. */
  public String text() {
    int length = i32();
    return need(length).readCharSequence(length, UTF_8).toString().replaceAll("\\p{Cntrl}", "?");
  }

  /** Reads a u32 count and that many items, each of at least one byte. */
  public <T> List<T> list(Supplier<T> item) {
    int count = i32();
    need(count);
    return Stream.generate(item).limit(count).toList();
  }
}
