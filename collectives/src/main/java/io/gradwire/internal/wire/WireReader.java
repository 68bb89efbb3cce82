package io.gradwire.internal.wire;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.transport.internal.ErrorText;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import java.util.Collection;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;

/**
 * Reads the little-endian fields of a message from a peer, and throws a {@link
 * MalformedMessageException} if it is too short. The static methods write the same formats.
 *
 * <pre>
 * text, bytes: | length u32 | UTF-8, or the bytes |
 * list:        | count u32 | the items |
 * bool, enum:  | u8: 0 or 1, or the constant's ordinal |
 * </pre>
 */
public final class WireReader {
  private static final int INITIAL_BYTES = 64;

  private final ByteBuf bytes;

  public WireReader(ByteBuf bytes) {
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

  public static WireReader of(byte[] bytes) {
    return new WireReader(Unpooled.wrappedBuffer(bytes));
  }

  public boolean readBoolean() {
    return readU8() != 0;
  }

  /** Reads a u8 index, and returns that element of {@code values}. */
  public <T> T readOrdinal(T[] values) {
    int code = readU8();
    if (code >= values.length) {
      throw new MalformedMessageException("sent an unknown code");
    }
    return values[code];
  }

  public byte[] readBytes() {
    int length = readInt();
    return ByteBufUtil.getBytes(requireReadable(length).readSlice(length));
  }

  private ByteBuf requireReadable(int count) {
    if (count < 0 || count > bytes.readableBytes()) {
      throw new MalformedMessageException("sent a message that is cut short");
    }
    return bytes;
  }

  public int readU8() {
    return requireReadable(1).readUnsignedByte();
  }

  public int readInt() {
    return requireReadable(Integer.BYTES).readIntLE();
  }

  public long readLong() {
    return requireReadable(Long.BYTES).readLongLE();
  }

  public boolean hasMore() {
    return bytes.isReadable();
  }

  public void skip(int count) {
    requireReadable(count).skipBytes(count);
  }

  /** Reads a u32 length and UTF-8, and makes the text {@link ErrorText#printable}. */
  public String readText() {
    int length = readInt();
    return ErrorText.printable(requireReadable(length).readCharSequence(length, UTF_8).toString());
  }

  /** Reads a u32 count and that many items. Each item must take at least one byte. */
  public <T> List<T> readList(Supplier<T> item) {
    int count = readInt();
    requireReadable(count);
    return Stream.generate(item).limit(count).toList();
  }
}
