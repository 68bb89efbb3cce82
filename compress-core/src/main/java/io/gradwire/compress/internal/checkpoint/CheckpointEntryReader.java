package io.gradwire.compress.internal.checkpoint;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.Frame;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.tensor.SegmentedTensor;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Set;

/**
 * Reads the entries of a checkpoint, whose checksum and structure are verified when it is opened.
 * One thread at a time may use it.
 *
 * <p>Asking for an entry that is missing, or of another type, throws {@link CheckpointException}.
 */
@SuppressWarnings("ByteBufferBackingArray") // CheckpointFormat.buffer allocates on the heap.
public final class CheckpointEntryReader implements AutoCloseable {
  private static final String REMEDY = "; restore it into the same setup that saved it";

  private final CheckpointByteSource input;
  private final Map<String, CheckpointIndex.Entry> entries;

  private CheckpointEntryReader(
      CheckpointByteSource input, Map<String, CheckpointIndex.Entry> entries) {
    this.input = input;
    this.entries = entries;
  }

  /**
   * Opens a checkpoint file. The caller closes the reader.
   *
   * @throws CheckpointException if the file is not a checkpoint, or is damaged, too new or of
   *     another kind
   * @throws UncheckedIOException if the file is missing or unreadable
   */
  public static CheckpointEntryReader open(Path file, String kind) {
    CheckpointByteSource input = CheckpointByteSource.open(file);
    try {
      return new CheckpointEntryReader(input, CheckpointIndex.read(input, kind));
    } catch (RuntimeException | Error e) {
      input.close();
      throw e;
    }
  }

  /**
   * Like {@link #open}, for bytes in memory. They are not copied, and must not change while the
   * reader is in use.
   *
   * @param displayName replaces the file name in error messages
   */
  public static CheckpointEntryReader of(Frame bytes, String kind, String displayName) {
    CheckpointByteSource input = CheckpointByteSource.of(bytes, displayName);
    return new CheckpointEntryReader(input, CheckpointIndex.read(input, kind));
  }

  /**
   * Views some entries under other names, given as a map from new name to old. Close the original
   * reader, not the view.
   */
  public CheckpointEntryReader view(Map<String, String> names) {
    Map<String, CheckpointIndex.Entry> renamed = new LinkedHashMap<>();
    names.forEach((name, old) -> renamed.put(name, requireNonNull(entries.get(old))));
    return new CheckpointEntryReader(input, renamed);
  }

  /**
   * Views the entries whose names start with a prefix, with the prefix removed. Close the original
   * reader, not the view.
   */
  public CheckpointEntryReader withPrefix(String prefix) {
    Map<String, String> names = new LinkedHashMap<>();
    names().stream()
        .filter(name -> name.startsWith(prefix))
        .forEach(name -> names.put(name.substring(prefix.length()), name));
    return view(names);
  }

  /**
   * The first four bytes of the checksum, for telling checkpoints with different contents apart.
   */
  public int fingerprint() {
    return input.read(input.size() - CheckpointFormat.DIGEST_BYTES, Integer.BYTES).getInt(0);
  }

  /** The entries' names, in the order in which they were put. */
  public Set<String> names() {
    return Collections.unmodifiableSet(entries.keySet());
  }

  public boolean has(String name) {
    return entries.containsKey(name);
  }

  public long number(String name) {
    return value(name, CheckpointEntryType.NUMBER).getLong();
  }

  public String text(String name) {
    return CheckpointIndex.decode(input, value(name, CheckpointEntryType.TEXT));
  }

  public byte[] bytes(String name) {
    return value(name, CheckpointEntryType.BYTES).array();
  }

  /** Throws unless the entry is a tensor with the same length and type as the given one. */
  public void requireTensor(String name, Tensor expected) {
    requireTensor(name, expected.length(), expected.dataType());
  }

  /** The number of elements in a tensor entry of this type. */
  public long length(String name, DataType type) {
    return entry(name, CheckpointEntryType.of(type)).bytes() / type.bytes();
  }

  /** Throws unless the entry is a tensor of this length and type. */
  public void requireTensor(String name, long length, DataType type) {
    long saved = length(name, type);
    if (saved != length) {
      throw error(
          "the entry \"%s\" has %d elements where %d are needed%s", name, saved, length, REMEDY);
    }
  }

  /** Overwrites a tensor with the entry's exact bits. Checks {@link #requireTensor} first. */
  public void read(String name, Tensor to) {
    requireTensor(name, to);
    read(name, 0, to);
  }

  /** Fills a tensor with the entry's elements, starting at element {@code index} of the entry. */
  public void read(String name, long index, Tensor to) {
    SegmentedTensor.requireWritable(to);
    CheckpointIndex.Entry entry = entry(name, CheckpointEntryType.of(to.dataType()));
    int width = to.dataType().bytes();
    Objects.checkFromIndexSize(index, to.length(), entry.bytes() / width);
    float[] values = new float[(int) Math.min(to.length(), CheckpointFormat.CHUNK_BYTES / width)];
    ByteBuffer bytes = CheckpointFormat.buffer(values.length * width);
    Tensor chunk = Tensor.wrap(bytes, to.dataType());
    for (long at = 0; at < to.length(); at += values.length) {
      int count = (int) Math.min(values.length, to.length() - at);
      input.read(entry.position() + (index + at) * width, bytes.array(), count * width);
      chunk.read(0, values, 0, count);
      to.write(at, values, 0, count);
    }
  }

  /**
   * Copies {@code count} bytes of a tensor entry, starting at {@code offset}, to the start of an
   * array.
   */
  public void read(String name, DataType type, long offset, byte[] to, int count) {
    CheckpointIndex.Entry entry = entry(name, CheckpointEntryType.of(type));
    Objects.checkFromIndexSize(offset, count, entry.bytes());
    input.read(entry.position() + offset, to, count);
  }

  /**
   * Creates an exception whose message starts with the file name. The problem should end with a
   * remedy.
   */
  public CheckpointException error(String problem) {
    return input.error(problem);
  }

  /** Like {@link #error(String)}, for a format string. */
  @SuppressWarnings("AnnotateFormatMethod") // The annotation would be a new dependency.
  public CheckpointException error(String format, Object... arguments) {
    return error(String.format(Locale.ROOT, format, arguments));
  }

  private ByteBuffer value(String name, CheckpointEntryType type) {
    CheckpointIndex.Entry entry = entry(name, type);
    return input.read(entry.position(), Math.toIntExact(entry.bytes()));
  }

  private CheckpointIndex.Entry entry(String name, CheckpointEntryType type) {
    CheckpointIndex.Entry entry = entries.get(name);
    if (entry == null) {
      throw error("the checkpoint has no entry \"%s\"%s", name, REMEDY);
    }
    if (entry.type() != type) {
      throw error(
          "the entry \"%s\" holds %s, not %s%s",
          name, entry.type().description, type.description, REMEDY);
    }
    return entry;
  }

  @Override
  public void close() {
    input.close();
  }
}
