package io.gradwire.training.internal.activation;

import io.gradwire.compress.CheckpointException;
import io.gradwire.compress.DataType;
import io.gradwire.compress.internal.checkpoint.CheckpointEntryReader;
import io.gradwire.compress.internal.checkpoint.CheckpointWriter;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Locale;
import java.util.Map;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A checkpoint file of an activation cache. It is verified on opening, and stays open until it is
 * loaded. Saving and loading stream one buffer at a time.
 *
 * <p>The kind is {@code channel}, and both ends write the same. A shape key starts as the number of
 * dimensions. Each size n replaces it with number n of the SplitMix64 stream that the key seeds.
 *
 * <pre>
 * buffers/version, buffers/type   1, and FLOAT32, FLOAT16 or BFLOAT16
 * buffers/index                   each buffer's sample id, shape key and length, as i64
 * buffers/values                  the buffers in that order, as one tensor
 * </pre>
 */
final class ActivationCacheCheckpoint implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(ActivationCacheCheckpoint.class);
  private static final String KIND = "channel";
  private static final int VERSION = 1;
  private static final String VERSION_ENTRY = "buffers/version";
  private static final String TYPE = "buffers/type";
  private static final String INDEX = "buffers/index";
  private static final String VALUES = "buffers/values";

  /** A row of the index: the sample id, the shape's key and the length. */
  private static final int ROW_BYTES = 3 * Long.BYTES;

  private static final int CHUNK_BYTES = 1 << 16;

  private final CheckpointEntryReader checkpoint;
  private final DataType type;
  private final byte[] index;
  private final long length;

  private ActivationCacheCheckpoint(CheckpointEntryReader checkpoint) {
    this.checkpoint = checkpoint;
    long version = checkpoint.number(VERSION_ENTRY);
    if (version != VERSION) {
      throw checkpoint.error(
          String.format(
              Locale.ROOT,
              "the checkpoint is too new: its buffers have version %d and this library reads %d;"
                  + " upgrade gradwire",
              version,
              VERSION));
    }
    String name = checkpoint.text(TYPE);
    type =
        Arrays.stream(DataType.values())
            .filter(known -> known.name().equals(name))
            .findAny()
            .orElseThrow(this::damaged);
    index = checkpoint.bytes(INDEX);
    if (index.length % ROW_BYTES != 0 || index.length / ROW_BYTES > ActivationCache.MAX_COUNT) {
      throw damaged();
    }
    ByteBuffer rows = rows(index);
    long total = 0;
    for (int at = 2 * Long.BYTES; at < index.length; at += ROW_BYTES) {
      if (rows.getLong(at) < 1 || rows.getLong(at) > ActivationCache.MAX_BUFFER_BYTES) {
        throw damaged();
      }
      total += rows.getLong(at);
    }
    length = total;
    checkpoint.requireTensor(VALUES, length, type);
  }

  static ActivationCacheCheckpoint open(Path file) {
    CheckpointEntryReader checkpoint = CheckpointEntryReader.open(file, KIND);
    try {
      return new ActivationCacheCheckpoint(checkpoint);
    } catch (RuntimeException | Error e) {
      checkpoint.close();
      throw e;
    }
  }

  private CheckpointException damaged() {
    return checkpoint.error(
        "the checkpoint is damaged (its list of buffers is impossible); use another copy, or start"
            + " without it");
  }

  private static ByteBuffer rows(byte[] index) {
    return ByteBuffer.wrap(index).order(ByteOrder.LITTLE_ENDIAN);
  }

  private static void write(
      Path file, DataType type, byte[] index, long length, CheckpointWriter.ValueWriter values) {
    new CheckpointWriter(KIND)
        .put(VERSION_ENTRY, VERSION)
        .put(TYPE, type.name())
        .put(INDEX, index)
        .put(VALUES, type, length, values)
        .save(file);
  }

  static void save(ActivationCache cache, Path file) {
    Map<Long, ActivationCache.Entry> entries = cache.entries();
    byte[] index = new byte[entries.size() * ROW_BYTES];
    ByteBuffer rows = rows(index);
    entries.forEach((id, entry) -> rows.putLong(id).putLong(entry.shapeKey).putLong(entry.length));
    write(
        file,
        cache.type(),
        index,
        entries.values().stream().mapToLong(entry -> entry.length).sum(),
        out -> {
          for (ActivationCache.Entry entry : entries.values()) {
            out.write(cache.read(entry), 0, entry.length * cache.type().bytes());
          }
        });
  }

  /** Copies the saved buffers to another file. */
  void copyTo(Path file) {
    write(
        file,
        type,
        index,
        length,
        out -> {
          byte[] chunk = new byte[CHUNK_BYTES];
          for (long at = 0, end = length * type.bytes(); at < end; at += CHUNK_BYTES) {
            int count = (int) Math.min(CHUNK_BYTES, end - at);
            checkpoint.read(VALUES, type, at, chunk, count);
            out.write(chunk, 0, count);
          }
        });
  }

  /** Replaces the cache's buffers with the saved ones that fit, and recomputes their hashes. */
  void loadInto(ActivationCache cache) {
    cache.retain(id -> false);
    long offset = 0;
    for (ByteBuffer rows = rows(index); rows.hasRemaining() && type == cache.type(); ) {
      long id = rows.getLong();
      long shapeKey = rows.getLong();
      long count = rows.getLong();
      if (cache.hasRoom(id, count)) {
        checkpoint.read(
            VALUES, type, offset, cache.scratchBytes(count), (int) (count * type.bytes()));
        cache.store(id, shapeKey, count);
      }
      offset += count * type.bytes();
    }
    if (cache.entries().size() < index.length / ROW_BYTES) {
      LOG.info(
          "Restored {} of {} activation buffers; the others have another type or do not fit",
          cache.entries().size(),
          index.length / ROW_BYTES);
    }
  }

  @Override
  public void close() {
    checkpoint.close();
  }
}
