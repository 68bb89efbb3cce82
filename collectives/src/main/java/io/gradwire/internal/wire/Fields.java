package io.gradwire.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import java.util.Collection;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** Reads the little-endian fields of a message from a peer, and throws a {@link MalformedException} if it is too short. The static methods write the same formats. */
public final class Fields {
  private static final int INITIAL_BYTES = 64;

  private final ByteBuf bytes;

  public Fields(ByteBuf bytes) {
    this.bytes = bytes;
  }

  /** Writes a u32 length and UTF-8. */
  public static void writeText(ByteBuf out, String text) {
    byte[] encoded = text.getBytes(UTF_8);
    out.writeIntLE(encoded.length).writeBytes(encoded);
  }

  /** Writes a u32 count and the items. */
  public static <T> void writeList(ByteBuf out, Collection<T> items, Consumer<T> item) {
    out.writeIntLE(items.size());
    items.forEach(item);
  }

  /** Writes a u32 length and the bytes. */
  public static void writeBytes(ByteBuf out, byte[] bytes) {
    out.writeIntLE(bytes.length).writeBytes(bytes);
  }

  /** Returns the bytes that a writer produces. */
  public static byte[] encode(Consumer<ByteBuf> writer) {
    ByteBuf out = Unpooled.buffer(INITIAL_BYTES);
    try {
      writer.accept(out);
      return ByteBufUtil.getBytes(out);
    } finally {
      out.release();
    }
  }

  public static Fields of(byte[] bytes) {
    return new Fields(Unpooled.wrappedBuffer(bytes));
  }

  public boolean flag() {
    return u8() != 0;
  }

  /** Reads a u8 index, and returns that element of {@code values}. */
  public <T> T oneOf(T[] values) {
    int code = u8();
    if (code >= values.length) {
      throw new MalformedException("sent an unknown code");
    }
    return values[code];
  }

  public byte[] bytes() {
    int length = i32();
    return ByteBufUtil.getBytes(need(length).readSlice(length));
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

  public boolean hasMore() {
    return bytes.isReadable();
  }

  public void skip(int count) {
    need(count).skipBytes(count);
  }

  /** Reads a u32 length and UTF-8, and makes the text {@link #printable}. */
  public String text() {
    int length = i32();
    return printable(need(length).readCharSequence(length, UTF_8).toString());
  }

  /** Replaces the control characters in a peer's text, which could send commands to a terminal. */
  public static String printable(String text) {
    return text.replaceAll("\\p{Cntrl}", "?");
  }

  /** Reads a u32 count and that many items. Each item must take at least one byte. */
  public <T> List<T> list(Supplier<T> item) {
    int count = i32();
    need(count);
    return Stream.generate(item).limit(count).toList();
  }
}
