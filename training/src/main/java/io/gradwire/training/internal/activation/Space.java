package io.gradwire.training.internal.activation;

import static java.util.Objects.requireNonNull;

import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.LongStream;
import org.jspecify.annotations.Nullable;

/**
 * A range of addresses whose start is in memory and whose rest is in a file. An allocation is a
 * list of extents, as address and size in turn, so any that the free bytes allow succeeds.
 *
 * <p>Nothing moves between the two parts. Every sample is visited once an epoch, so no choice of
 * what stays in memory saves more reads than keeping what came first.
 */
final class Space implements AutoCloseable {
  private static final int CHUNK_BYTES = 1 << 20;

  /** The part of the budget that is left for the index and the file's windows. */
  private static final int RESERVE_DIVISOR = 8;

  private final long memoryBytes;
  private final long capacity;
  private final @Nullable SpillFile file;

  /** Off the heap, where a collector would need room to copy them. */
  private final List<ByteBuffer> chunks = new ArrayList<>();

  /** Sizes by address. No two touch. */
  private final TreeMap<Long, Long> free = new TreeMap<>();

  Space(long budgetBytes, long fileBytes, Path folder) {
    memoryBytes = budgetBytes - budgetBytes / RESERVE_DIVISOR;
    capacity = memoryBytes + Math.min(fileBytes, Long.MAX_VALUE - memoryBytes);
    file = fileBytes > 0 ? new SpillFile(folder) : null;
    free.put(0L, capacity);
  }

  long capacity() {
    return capacity;
  }

  /** Takes the lowest free addresses. The caller knows that there are enough. */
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
    move(extents, to, false);
  }

  void write(long[] extents, byte[] from) {
    move(extents, from, true);
  }

  private void move(long[] extents, byte[] array, boolean writing) {
    int done = 0;
    for (int i = 0; i < extents.length; i += 2) {
      for (long at = extents[i], end = at + extents[i + 1]; at < end; ) {
        int count = move(at, (int) (end - at), array, done, writing);
        at += count;
        done += count;
      }
    }
  }

  /** Moves as many of the bytes as lie together, and returns how many. */
  private int move(long at, int most, byte[] array, int offset, boolean writing) {
    if (at >= memoryBytes) {
      if (writing) {
        requireNonNull(file).write(at - memoryBytes, array, offset, most);
      } else {
        requireNonNull(file).read(at - memoryBytes, array, offset, most);
      }
      return most;
    }
    ByteBuffer chunk = chunk((int) (at / CHUNK_BYTES));
    int inside = (int) (at % CHUNK_BYTES);
    int count = Math.min(most, chunk.capacity() - inside);
    if (writing) {
      chunk.put(inside, array, offset, count);
    } else {
      chunk.get(inside, array, offset, count);
    }
    return count;
  }

  private ByteBuffer chunk(int index) {
    while (chunks.size() <= index) {
      long held = (long) chunks.size() * CHUNK_BYTES;
      try {
        chunks.add(ByteBuffer.allocateDirect((int) Math.min(CHUNK_BYTES, memoryBytes - held)));
      } catch (OutOfMemoryError e) {
        throw new IllegalStateException(
            String.format(
                Locale.ROOT,
                "the JVM has no direct memory for more than %d bytes of activation buffers; lower"
                    + " ActivationOptions.memoryBytes, or raise -XX:MaxDirectMemorySize",
                held),
            e);
      }
    }
    return chunks.get(index);
  }

  /** Has the parts of allocations that are in the file read in the background. */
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
    chunks.forEach(DirectMemory::release);
    chunks.clear();
    if (file != null) {
      file.close();
    }
  }
}
