package io.gradwire.training.internal.activation;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.gradwire.compress.internal.frame.FrameSlice;
import io.gradwire.compress.internal.frame.PagedFrame;
import io.gradwire.internal.wire.MalformedMessageException;
import io.gradwire.transport.internal.ErrorText;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;

/**
 * A message of an activation channel, with a cursor for writing or reading its little-endian
 * fields.
 *
 * <pre>
 * | kind u8 | sequence number u56 | fields, each padded to a multiple of 4 bytes |
 *
 * HELLO       both, first  | upstream u32 | bytes of buffers i64 | spec text |
 * BATCH       upstream     | type u32 | list of a sample's sizes i64 | list of ids i64 | samples |
 * EVALUATION  upstream     | as BATCH, with exact samples, which get no gradient and no buffer |
 * GRADIENT    downstream   | type u32 | samples |, for the oldest batch that has had none
 * INVENTORY   upstream     | list of: id i64, hash u64 |
 * MATCHES     downstream   | bytes with a bit for each buffer of the inventory that it has too |
 * RESTORED    downstream   | inventories seen u64 |, which asks for another inventory
 * CLOSE       both, last   | text: why the sender failed, or empty |
 * </pre>
 *
 * A list, a text and bytes start with a u32 count. {@link ActivationCodec} describes the samples.
 */
@SuppressWarnings("EnumOrdinal") // The ordinal of a kind is its wire code.
final class ActivationMessage {
  static final long MAX_BYTES = 1 << 30;
  static final int HEADER_BYTES = Long.BYTES;
  static final int MAX_TEXT_BYTES = 4096;

  /** What a message holds. */
  enum Kind {
    HELLO,
    BATCH,
    EVALUATION,
    GRADIENT,
    INVENTORY,
    MATCHES,
    RESTORED,
    CLOSE;

    private static final List<Kind> ALL = List.of(values());

    /** A receiver may skip notices, so they do not advance the sequence number. */
    boolean isNotice() {
      return this == RESTORED || this == CLOSE;
    }
  }

  final PagedFrame frame = new PagedFrame();
  private final byte[] scratch = new byte[Long.BYTES];
  private final ByteBuffer scratchView = ByteBuffer.wrap(scratch).order(ByteOrder.LITTLE_ENDIAN);
  private long position;
  private long header;

  static long padded(long bytes) {
    return (bytes + 3) & -4;
  }

  /** Starts writing, with room for {@code fieldBytes} bytes of fields. */
  void begin(Kind kind, long sequence, long fieldBytes) {
    frame.resizeKeepingCapacity(HEADER_BYTES + fieldBytes);
    position = 0;
    header = (sequence << Byte.SIZE) | kind.ordinal();
    putLong(header);
  }

  /** Ends writing. */
  void finish() {
    frame.truncate(position);
  }

  /** Starts reading what has been put in the frame. */
  void beginRead() {
    position = 0;
    header = getLong();
  }

  Kind kind() {
    int code = (int) (header & 0xff);
    if (code >= Kind.ALL.size()) {
      throw new MalformedMessageException("a message of an unknown kind");
    }
    return Kind.ALL.get(code);
  }

  long sequence() {
    return header >>> Byte.SIZE;
  }

  long remaining() {
    return frame.size() - position;
  }

  /** Advances past a field, and returns its bytes for reading. */
  FrameSlice take(long bytes) {
    if (bytes < 0 || padded(bytes) > remaining()) {
      throw new MalformedMessageException("a message that is cut short");
    }
    FrameSlice slice = new FrameSlice(frame, position, bytes);
    position += padded(bytes);
    return slice;
  }

  /** Advances past a field, zeroes its padding, and returns its bytes for writing. */
  FrameSlice reserve(long bytes) {
    FrameSlice slice = take(bytes);
    scratchView.putLong(0, 0);
    frame.write(slice.offset() + bytes, scratch, (int) (padded(bytes) - bytes));
    return slice;
  }

  ActivationMessage putInt(int value) {
    scratchView.putInt(0, value);
    frame.write(take(Integer.BYTES).offset(), scratch, Integer.BYTES);
    return this;
  }

  ActivationMessage putLong(long value) {
    scratchView.putLong(0, value);
    frame.write(take(Long.BYTES).offset(), scratch, Long.BYTES);
    return this;
  }

  ActivationMessage putLongs(long[] values) {
    putInt(values.length);
    for (long value : values) {
      putLong(value);
    }
    return this;
  }

  ActivationMessage putBytes(byte[] bytes) {
    putInt(bytes.length);
    frame.write(reserve(bytes.length).offset(), bytes, bytes.length);
    return this;
  }

  /** Writes a 4-byte length and the text, cut to {@link #MAX_TEXT_BYTES}. */
  ActivationMessage putText(String text) {
    byte[] bytes = text.getBytes(UTF_8);
    return putBytes(Arrays.copyOf(bytes, Math.min(bytes.length, MAX_TEXT_BYTES)));
  }

  int getInt() {
    frame.read(take(Integer.BYTES).offset(), scratch, Integer.BYTES);
    return scratchView.getInt(0);
  }

  long getLong() {
    frame.read(take(Long.BYTES).offset(), scratch, Long.BYTES);
    return scratchView.getLong(0);
  }

  /** Reads a count, and checks that so many items of {@code itemBytes} each can follow. */
  int getCount(int max, int itemBytes) {
    int count = getInt();
    if (count < 0 || count > max || (long) count * itemBytes > remaining()) {
      throw new MalformedMessageException("an impossible count");
    }
    return count;
  }

  long[] getLongs(int max) {
    long[] values = new long[getCount(max, Long.BYTES)];
    Arrays.setAll(values, i -> getLong());
    return values;
  }

  byte[] getBytes(int max) {
    byte[] bytes = new byte[getCount(max, 1)];
    frame.read(take(bytes.length).offset(), bytes, bytes.length);
    return bytes;
  }

  String getText() {
    return ErrorText.printable(new String(getBytes(MAX_TEXT_BYTES), UTF_8));
  }
}
