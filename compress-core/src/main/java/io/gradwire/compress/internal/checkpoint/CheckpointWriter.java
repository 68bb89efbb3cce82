package io.gradwire.compress.internal.checkpoint;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.frame.PagedFrame;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.security.DigestOutputStream;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.function.UnaryOperator;

/**
 * Collects named entries, and writes them as a checkpoint to a file, a stream or a frame. One
 * thread at a time may use it.
 *
 * <p>Every {@code put} throws {@link IllegalArgumentException} if the name is taken or a limit of
 * the format is exceeded, so that everything written can be read back.
 */
@SuppressWarnings("ByteBufferBackingArray") // CheckpointFormat.buffer allocates on the heap.
public final class CheckpointWriter {
  /** Writes an entry's bytes. */
  public interface ValueWriter {
    void writeTo(OutputStream out) throws IOException;
  }

  private record Entry(CheckpointEntryType type, long bytes, ValueWriter value) {}

  private final String kind;
  private final Map<String, Entry> entries = new LinkedHashMap<>();
  private long size;

  /**
   * Starts an empty checkpoint. The kind is a short noun, and the reader must ask for the same one.
   */
  public CheckpointWriter(String kind) {
    this.kind = kind;
    size =
        (long) CheckpointFormat.HEADER_BYTES
            + encodeName(kind).length
            + CheckpointFormat.DIGEST_BYTES;
  }

  /** The bytes that an entry adds to {@link #size}, if its value takes {@code valueBytes}. */
  public static long entryBytes(String name, long valueBytes) {
    return valueBytes
        + Short.BYTES
        + name.getBytes(UTF_8).length
        + CheckpointFormat.TYPE_AND_LENGTH_BYTES;
  }

  public CheckpointWriter put(String name, long number) {
    return add(
        name,
        CheckpointEntryType.NUMBER,
        CheckpointFormat.buffer(Long.BYTES).putLong(number).array());
  }

  public CheckpointWriter put(String name, String text) {
    return add(name, CheckpointEntryType.TEXT, utf8(text));
  }

  /** Adds a copy of the bytes. */
  public CheckpointWriter put(String name, byte[] bytes) {
    return add(name, CheckpointEntryType.BYTES, bytes.clone());
  }

  /**
   * Adds a tensor without copying it. Its elements are read each time the checkpoint is written.
   */
  public CheckpointWriter put(String name, Tensor tensor) {
    long bytes = tensor.length() * tensor.dataType().bytes();
    return add(
        name,
        new Entry(CheckpointEntryType.of(tensor.dataType()), bytes, out -> write(tensor, out)));
  }

  /**
   * Adds a tensor that is streamed, not held in memory. {@code value} must write exactly its
   * little-endian bytes.
   */
  public CheckpointWriter put(String name, DataType type, long length, ValueWriter value) {
    return add(name, new Entry(CheckpointEntryType.of(type), length * type.bytes(), value));
  }

  /** Adds another writer's entries under new names. */
  public void putAll(CheckpointWriter other, UnaryOperator<String> rename) {
    other.entries.forEach((name, entry) -> add(rename.apply(name), entry));
  }

  private CheckpointWriter add(String name, CheckpointEntryType type, byte[] value) {
    return add(name, new Entry(type, value.length, out -> out.write(value)));
  }

  private CheckpointWriter add(String name, Entry entry) {
    long bytes = entry.bytes + encodeName(name).length + CheckpointFormat.TYPE_AND_LENGTH_BYTES;
    if (entries.containsKey(name)) {
      throw new IllegalArgumentException(
          "the checkpoint already has an entry \"" + name + "\"; give each its own name");
    }
    if (entries.size() == CheckpointFormat.MAX_ENTRIES) {
      throw new IllegalArgumentException(
          "a checkpoint holds at most "
              + CheckpointFormat.MAX_ENTRIES
              + " entries; join small ones");
    }
    if (!entry.type.allowsSize(entry.bytes)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the entry \"%s\" has %d bytes, and the limit for %s is %d; split it",
              name,
              entry.bytes,
              entry.type.description,
              entry.type.maxBytes));
    }
    entries.put(name, entry);
    size += bytes;
    return this;
  }

  /** The size in bytes of the file or frame that this would make. */
  public long size() {
    return size;
  }

  /** Writes the checkpoint to memory, with the same bytes as a file would have. */
  public PagedFrame toFrame() {
    PagedFrame frame = new PagedFrame();
    frame.resize(size);
    try {
      writeTo(new FrameStream(frame));
    } catch (IOException e) {
      throw new AssertionError("a frame does no I/O", e);
    }
    return frame;
  }

  /** Like {@link #save(Path, Runnable)}, with no check before the commit. */
  public void save(Path file) {
    save(file, () -> {});
  }

  /**
   * Replaces the file atomically and durably, and creates its folder if need be. A kill at any
   * instant leaves the old file or the new one. An interrupt neither stops it nor is lost.
   *
   * @param beforeCommit confirms that this writer may still replace the file. It runs once the
   *     bytes are on disk. If it throws, so does this method, and no file has changed. If it
   *     returns, any writer of the same file that had confirmed earlier can no longer commit.
   * @throws UncheckedIOException if the file could not be replaced
   */
  public void save(Path file, Runnable beforeCommit) {
    AtomicFile.replace(requireNonNull(file, "file"), this, beforeCommit);
  }

  /** Writes the same bytes as a file would have. */
  public void writeTo(OutputStream target) throws IOException {
    DigestOutputStream out = new DigestOutputStream(target, CheckpointFormat.digest());
    ByteBuffer header =
        CheckpointFormat.buffer(CheckpointFormat.HEADER_BYTES).put(CheckpointFormat.magic());
    out.write(header.putInt(CheckpointFormat.VERSION).putLong(size).putInt(entries.size()).array());
    out.write(encodeName(kind));
    for (Map.Entry<String, Entry> named : entries.entrySet()) {
      Entry entry = named.getValue();
      out.write(encodeName(named.getKey()));
      ByteBuffer head = CheckpointFormat.buffer(CheckpointFormat.TYPE_AND_LENGTH_BYTES);
      out.write(head.put(entry.type.code).putLong(entry.bytes).array());
      entry.value.writeTo(out);
    }
    target.write(out.getMessageDigest().digest());
  }

  /** Converting through fp32 preserves every bit of a 16-bit type, NaN payloads included. */
  private static void write(Tensor tensor, OutputStream out) throws IOException {
    int width = tensor.dataType().bytes();
    float[] values =
        new float[(int) Math.min(tensor.length(), CheckpointFormat.CHUNK_BYTES / width)];
    ByteBuffer bytes = CheckpointFormat.buffer(values.length * width);
    Tensor chunk = Tensor.wrap(bytes, tensor.dataType());
    for (long at = 0; at < tensor.length(); at += values.length) {
      int count = (int) Math.min(values.length, tensor.length() - at);
      tensor.read(at, values, 0, count);
      chunk.write(0, values, 0, count);
      out.write(bytes.array(), 0, count * width);
    }
  }

  private static byte[] encodeName(String name) {
    byte[] bytes = utf8(name);
    if (bytes.length > CheckpointFormat.MAX_NAME_BYTES) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "the name \"%.40s...\" has %d bytes, and a checkpoint allows %d; shorten it",
              name,
              bytes.length,
              CheckpointFormat.MAX_NAME_BYTES));
    }
    ByteBuffer encoded = CheckpointFormat.buffer(Short.BYTES + bytes.length);
    return encoded.putShort((short) bytes.length).put(bytes).array();
  }

  private static byte[] utf8(String text) {
    if (!UTF_8.newEncoder().canEncode(text)) {
      throw new IllegalArgumentException(
          String.format(
              Locale.ROOT,
              "\"%.80s\" holds half of a surrogate pair, which a checkpoint cannot store; remove"
                  + " it",
              text));
    }
    return text.getBytes(UTF_8);
  }

  private static final class FrameStream extends OutputStream {
    private final PagedFrame frame;
    private long position;

    FrameStream(PagedFrame frame) {
      this.frame = frame;
    }

    @Override
    public void write(int oneByte) {
      write(new byte[] {(byte) oneByte}, 0, 1);
    }

    @Override
    public void write(byte[] bytes, int offset, int count) {
      frame.write(position, ByteBuffer.wrap(bytes, offset, count));
      position += count;
    }
  }
}
