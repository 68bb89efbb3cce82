package io.gradwire.training.internal.activation;

import io.gradwire.compress.DataType;
import io.gradwire.compress.Tensor;
import io.gradwire.compress.internal.kernel.SplitMixRandom;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.LongPredicate;
import java.util.zip.CRC32;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/**
 * AQ-SGD's buffers at one end of a channel: the last activations of each sample, by id. A buffer is
 * edited in a scratch array, which {@link #load} or {@link #scratch} returns and {@link #store}
 * writes back.
 *
 * <p>Whether a buffer fits depends only on the sizes of the stored buffers. So two ends with the
 * same buffers and the same {@link #lowerLimit} agree on it without communicating.
 */
final class ActivationCache implements AutoCloseable {
  static final int MAX_COUNT = 1 << 22;
  static final long MAX_BUFFER_BYTES = 1 << 30;

  /** A sample's buffer. */
  static final class Entry {
    final long shapeKey;
    final int length;
    final long[] extents;

    /** The hash of the shape, the type and the elements. */
    long hash;

    private Entry(long shapeKey, int length, long[] extents) {
      this.shapeKey = shapeKey;
      this.length = length;
      this.extents = extents;
    }
  }

  private final DataType type;
  private final ActivationStorage storage;
  private final Map<Long, Entry> entries = new LinkedHashMap<>();
  private final CRC32 lowCrc = new CRC32();
  private final CRC32C highCrc = new CRC32C();
  private byte[] scratch = new byte[0];
  private long limitBytes;
  private long usedBytes;

  ActivationCache(DataType type, ActivationStorage storage) {
    this.type = type;
    this.storage = storage;
    limitBytes = storage.capacity();
  }

  DataType type() {
    return type;
  }

  long limitBytes() {
    return limitBytes;
  }

  /** Lowers the size limit to what the other end can store. */
  void lowerLimit(long bytes) {
    limitBytes = Math.min(limitBytes, bytes);
  }

  /** The buffers by sample id, oldest first. */
  Map<Long, Entry> entries() {
    return Collections.unmodifiableMap(entries);
  }

  private long bytes(long length) {
    return length * type.bytes();
  }

  /** Whether a buffer of this length fits, replacing any that the sample has. */
  boolean hasRoom(long id, long length) {
    Entry old = entries.get(id);
    return bytes(length)
            <= Math.min(
                MAX_BUFFER_BYTES, limitBytes - usedBytes + (old == null ? 0 : bytes(old.length)))
        && (old != null || entries.size() < MAX_COUNT);
  }

  byte[] scratchBytes(long length) {
    if (scratch.length < bytes(length)) {
      scratch = new byte[(int) bytes(length)];
    }
    return scratch;
  }

  Tensor scratch(long length) {
    return Tensor.wrap(
        ByteBuffer.wrap(scratchBytes(length), 0, (int) bytes(length))
            .order(ByteOrder.LITTLE_ENDIAN),
        type);
  }

  /** Reads a buffer into the scratch array, and returns that. */
  byte[] read(Entry entry) {
    byte[] bytes = scratchBytes(entry.length);
    storage.read(entry.extents, bytes);
    return bytes;
  }

  /** The sample's buffer, or null if it has none of that shape. */
  @Nullable Tensor load(long id, long shapeKey, long length) {
    Entry entry = entries.get(id);
    if (entry == null || entry.shapeKey != shapeKey || entry.length != length) {
      return null;
    }
    read(entry);
    return scratch(length);
  }

  /**
   * Stores the scratch array as the sample's buffer, and returns its hash. Check {@link #hasRoom}
   * first.
   */
  long store(long id, long shapeKey, long length) {
    int size = (int) bytes(length);
    Entry entry = entries.get(id);
    if (entry == null || entry.shapeKey != shapeKey || entry.length != length) {
      if (entry != null) {
        release(entry);
      }
      entry = new Entry(shapeKey, (int) length, storage.allocate(size));
      entries.put(id, entry);
      usedBytes += size;
    }
    storage.write(entry.extents, scratch);
    // Two CRCs with different polynomials make a 64-bit checksum, and both run in hardware.
    lowCrc.reset();
    lowCrc.update(scratch, 0, size);
    highCrc.reset();
    highCrc.update(scratch, 0, size);
    entry.hash =
        SplitMixRandom.at(
            SplitMixRandom.at(shapeKey, ActivationBatch.codeOf(type)),
            (highCrc.getValue() << Integer.SIZE) | lowCrc.getValue());
    return entry.hash;
  }

  private void release(Entry entry) {
    storage.free(entry.extents);
    usedBytes -= bytes(entry.length);
  }

  /** Drops the buffers whose ids fail a predicate, which is called oldest first. */
  void retain(LongPredicate wanted) {
    for (Iterator<Map.Entry<Long, Entry>> all = entries.entrySet().iterator(); all.hasNext(); ) {
      Map.Entry<Long, Entry> next = all.next();
      if (!wanted.test(next.getKey())) {
        release(next.getValue());
        all.remove();
      }
    }
  }

  void prefetch(long[] ids) {
    List<long[]> wanted = new ArrayList<>();
    for (long id : ids) {
      Entry entry = entries.get(id);
      if (entry != null) {
        wanted.add(entry.extents);
      }
    }
    storage.prefetch(wanted);
  }

  @Override
  public void close() {
    entries.clear();
    scratch = new byte[0];
    storage.close();
  }
}
