package io.gradwire.training.internal.activation;

import static java.util.Objects.requireNonNull;

import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/**
 * Allocates the storage of an activation cache, in one address space whose start is in memory and
 * whose rest is in a spill file. An allocation is a list of extents, stored as pairs of address and
 * size, so it succeeds whenever enough bytes are free.
 *
 * <p>Nothing moves between memory and file. Every sample is used once an epoch, so no eviction
 * policy saves more reads than keeping the first samples in memory.
 */
final class ActivationStorage implements AutoCloseable {
  private static final int CHUNK_BYTES = 1 << 20;

  /** One over this share of the memory budget is reserved for the index and the file's I/O. */
  private static final int RESERVE_DIVISOR = 8;

  private final long memoryBytes;
  private final long capacity;
  private final @Nullable ActivationSpillFile file;

  /**
   * Kept off the heap, since a garbage collector would need room to copy them. They are Netty's
   * buffers, since those can be freed at once.
   */
  private final List<ByteBuf> chunks = new ArrayList<>();

  /** The free extents: sizes by address. No two are adjacent. */
  private final TreeMap<Long, Long> free = new TreeMap<>();

  ActivationStorage(long budgetBytes, long fileBytes, Path folder) {
    memoryBytes = budgetBytes - budgetBytes / RESERVE_DIVISOR;
    capacity = memoryBytes + Math.min(fileBytes, Long.MAX_VALUE - memoryBytes);
    file = fileBytes > 0 ? new ActivationSpillFile(folder) : null;
    free.put(0L, capacity);
  }

  long capacity() {
    return capacity;
  }

  /** Allocates the lowest free addresses. The caller must know that enough bytes are free. */
  long[] allocate(int bytes) {
    LongStream.Builder extents = LongStream.builder();
    for (long left = bytes; left > 0; ) {
      Map.Entry<Long, Long> gap = requireNonNull(free.pollFirstEntry());
      long size = Math.min(left, gap.getValue());
      if (size < gap.getValue()) {
        free.put(gap.getKey() + size, gap.getValue() - size);
      }
      extents.add(gap.getKey()).add(size);
      left -= size;
    }
    return extents.build().toArray();
  }

  void free(long[] extents) {
    for (int i = 0; i < extents.length; i += 2) {
      long end = extents[i] + extents[i + 1];
      Long after = free.remove(end);
      Map.Entry<Long, Long> before = free.lowerEntry(extents[i]);
      long start =
          before != null && before.getKey() + before.getValue() == extents[i]
              ? before.getKey()
              : extents[i];
      free.put(start, end - start + (after == null ? 0 : after));
    }
  }

  void read(long[] extents, byte[] to) {
    transfer(extents, to, false);
  }

  void write(long[] extents, byte[] from) {
    transfer(extents, from, true);
  }

  private void transfer(long[] extents, byte[] array, boolean writing) {
    int done = 0;
    for (int i = 0; i < extents.length; i += 2) {
      for (long at = extents[i], end = at + extents[i + 1]; at < end; ) {
        int count = transfer(at, (int) (end - at), array, done, writing);
        at += count;
        done += count;
      }
    }
  }

  /** Copies as many of the bytes as are contiguous in storage, and returns their number. */
  private int transfer(long at, int maxBytes, byte[] array, int offset, boolean writing) {
    if (at >= memoryBytes) {
      if (writing) {
        requireNonNull(file).write(at - memoryBytes, array, offset, maxBytes);
      } else {
        requireNonNull(file).read(at - memoryBytes, array, offset, maxBytes);
      }
      return maxBytes;
    }
    ByteBuf chunk = chunk((int) (at / CHUNK_BYTES));
    int chunkOffset = (int) (at % CHUNK_BYTES);
    int count = Math.min(maxBytes, chunk.capacity() - chunkOffset);
    if (writing) {
      chunk.setBytes(chunkOffset, array, offset, count);
    } else {
      chunk.getBytes(chunkOffset, array, offset, count);
    }
    return count;
  }

  private ByteBuf chunk(int index) {
    while (chunks.size() <= index) {
      long allocatedBytes = (long) chunks.size() * CHUNK_BYTES;
      try {
        chunks.add(
            Unpooled.directBuffer((int) Math.min(CHUNK_BYTES, memoryBytes - allocatedBytes)));
      } catch (OutOfMemoryError e) {
        throw new IllegalStateException(
            String.format(
                Locale.ROOT,
                "the JVM has no direct memory for more than %d bytes of activation buffers; lower"
                    + " ActivationOptions.memoryBytes, or raise -XX:MaxDirectMemorySize",
                allocatedBytes),
            e);
      }
    }
    return chunks.get(index);
  }

  /** Starts reading, in the background, the parts of these allocations that are in the file. */
  void prefetch(List<long[]> allocations) {
    LongStream.Builder ranges = LongStream.builder();
    for (long[] extents : allocations) {
      for (int i = 0; i < extents.length; i += 2) {
        long start = Math.max(extents[i], memoryBytes);
        long end = extents[i] + extents[i + 1];
        if (start < end) {
          ranges.add(start - memoryBytes).add(end - start);
        }
      }
    }
    long[] wanted = ranges.build().toArray();
    if (wanted.length > 0) {
      requireNonNull(file).prefetch(wanted);
    }
  }

  @Override
  public void close() {
    chunks.forEach(ByteBuf::release);
    chunks.clear();
    if (file != null) {
      file.close();
    }
  }
}
