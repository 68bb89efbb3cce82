package io.gradwire.training.internal.activation;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.compress.internal.frame.Span;
import io.gradwire.internal.wire.Fields;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/**
 * A message of an activation channel, with a cursor for writing or reading its little-endian fields.
 *
 * <pre>
 * | kind u8 | sequence number u56 | fields, each padded to a multiple of 4 bytes |
 * </pre>
 */
final class Message {
  static final long MAX_BYTES = 1 << 30;
  static final int HEADER_BYTES = Long.BYTES;
  static final int MAX_TEXT_BYTES = 4096;

  /** What a message holds. */
  enum Kind {
    HELLO(1),
    BATCH(2),
    GRADIENT(3),
    INVENTORY(4),
    MATCHES(5),
    RESTORED(6),
    FAREWELL(7);

    final int code;

    Kind(int code) {
      this.code = code;
    }

    /** A receiver may skip notices, so they do not advance the sequence number. */
    boolean isNotice() {
      return this == RESTORED || this == FAREWELL;
    }
  }

  /** The peer sent something invalid. The exception's text completes the phrase "it sent". */
  static final class Malformed extends RuntimeException {
    Malformed(String what) {
      super(what);
    }
  }

  final PagedFrame frame = new PagedFrame();
  private final byte[] word = new byte[Long.BYTES];
  private final ByteBuffer number = ByteBuffer.wrap(word).order(ByteOrder.LITTLE_ENDIAN);
  private long at;
  private long header;

  static long padded(long bytes) {
    return (bytes + 3) & -4;
  }

  /** Starts writing, with room for {@code fieldBytes} bytes of fields. */
  void begin(Kind kind, long sequence, long fieldBytes) {
    frame.resizeKeepingRoom(HEADER_BYTES + fieldBytes);
    at = 0;
    header = (sequence << Byte.SIZE) | kind.code;
    putLong(header);
  }

  /** Ends writing. */
  void finish() {
    frame.truncate(at);
  }

  /** Starts reading what has been put in the frame. */
  void open() {
    at = 0;
    header = getLong();
  }

  Kind kind() {
    for (Kind kind : Kind.values()) {
      if (kind.code == (header & 0xff)) {
        return kind;
      }
    }
    throw new Malformed("a message of an unknown kind");
  }

  long sequence() {
    return header >>> Byte.SIZE;
  }

  long remaining() {
    return frame.size() - at;
  }

  /** Advances past a field, and returns its bytes for reading. */
  Span take(long bytes) {
    if (bytes < 0 || padded(bytes) > remaining()) {
      throw new Malformed("a message that is cut short");
    }
    Span span = new Span(frame, at, bytes);
    at += padded(bytes);
    return span;
  }

  /** Advances past a field, zeroes its padding, and returns its bytes for writing. */
  Span reserve(long bytes) {
    Span span = take(bytes);
    number.putLong(0, 0);
    frame.write(span.at() + bytes, word, (int) (padded(bytes) - bytes));
    return span;
  }

  Message putInt(int value) {
    number.putInt(0, value);
    frame.write(take(Integer.BYTES).at(), word, Integer.BYTES);
    return this;
  }

  Message putLong(long value) {
    number.putLong(0, value);
    frame.write(take(Long.BYTES).at(), word, Long.BYTES);
    return this;
  }

  Message putLongs(long[] values) {
    putInt(values.length);
    for (long value : values) {
      putLong(value);
    }
    return this;
  }

  Message putBytes(byte[] bytes) {
    putInt(bytes.length);
    frame.write(reserve(bytes.length).at(), bytes, bytes.length);
    return this;
  }

  /** Writes a 4-byte length and the text, cut to {@link #MAX_TEXT_BYTES}. */
  Message putText(String text) {
    byte[] bytes = text.getBytes(UTF_8);
    return putBytes(Arrays.copyOf(bytes, Math.min(bytes.length, MAX_TEXT_BYTES)));
  }

  int getInt() {
    frame.read(take(Integer.BYTES).at(), word, Integer.BYTES);
    return number.getInt(0);
  }

  long getLong() {
    frame.read(take(Long.BYTES).at(), word, Long.BYTES);
    return number.getLong(0);
  }

  /** Reads a count, and checks that so many items of {@code itemBytes} each can follow. */
  int getCount(int most, int itemBytes) {
    int count = getInt();
    if (count < 0 || count > most || (long) count * itemBytes > remaining()) {
      throw new Malformed("an impossible count");
    }
    return count;
  }

  long[] getLongs(int most) {
    long[] values = new long[getCount(most, Long.BYTES)];
    Arrays.setAll(values, i -> getLong());
    return values;
  }

  byte[] getBytes(int most) {
    byte[] bytes = new byte[getCount(most, 1)];
    frame.read(take(bytes.length).at(), bytes, bytes.length);
    return bytes;
  }

  String getText() {
    return Fields.printable(new String(getBytes(MAX_TEXT_BYTES), UTF_8));
  }
}
