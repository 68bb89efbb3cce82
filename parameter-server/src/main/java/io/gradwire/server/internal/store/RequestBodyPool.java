package io.gradwire.server.internal.store;

import static java.util.Objects.requireNonNull;

import io.gradwire.compress.internal.frame.PagedFrame;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Locale;
import java.util.NavigableMap;
import java.util.TreeMap;

/**
 * Provides storage for request bodies until they are used: memory up to a budget, and temporary
 * files beyond it. So no client waits for space that a slow client holds. Not thread-safe.
 */
public final class RequestBodyPool {
  /** The fixed part of a frame's memory overhead; see {@link #cost}. */
  private static final int OVERHEAD_BYTES = 4096;

  /**
   * Thrown when neither memory nor files have room for a body. The message is worded to follow "the
   * server".
   */
  public static final class FullException extends RuntimeException {
    private FullException(String detail) {
      super(detail);
    }
  }

  private final long budgetBytes;
  private final long maxFileBytes;
  private final Path folder;

  /** Free frames for reuse, by capacity. */
  private final NavigableMap<Long, Deque<PagedFrame>> spare = new TreeMap<>();

  private long spareBytes;
  private long usedBytes;

  private long fileBytes;

  public RequestBodyPool(long budgetBytes, long maxFileBytes, Path folder) {
    this.maxFileBytes = maxFileBytes;
    this.budgetBytes = budgetBytes;
    this.folder = folder;
  }

  /** Estimates the memory of a frame with this capacity. */
  public static long cost(long bytes) {
    return bytes + bytes / 8 + OVERHEAD_BYTES;
  }

  /**
   * Allocates a body.
   *
   * @throws FullException if the files are at their limit too
   * @throws UncheckedIOException if a file is needed and cannot be created
   */
  public RequestBody allocate(long size) {
    // Round up by at most a sixteenth, so that frames of slightly varying sizes can be reused.
    long step = Math.max(1, Long.highestOneBit(size) / 16);
    long capacity = (size + step - 1) / step * step;
    long cost = cost(capacity);
    if (usedBytes + cost > budgetBytes && size > OVERHEAD_BYTES) {
      return allocateInFile(size);
    }
    PagedFrame frame = spare.containsKey(capacity) ? takeSpare(capacity) : new PagedFrame();
    usedBytes += cost;
    while (usedBytes + spareBytes > budgetBytes && !spare.isEmpty()) {
      takeSpare(spare.lastKey());
    }
    frame.resizeKeepingCapacity(capacity);
    frame.truncate(size);
    return new RequestBody.InMemory(
        frame,
        () -> {
          usedBytes -= cost;
          spareBytes += cost;
          spare.computeIfAbsent(capacity, unused -> new ArrayDeque<>()).push(frame);
        });
  }

  private RequestBody allocateInFile(long size) {
    if (size > maxFileBytes - fileBytes) {
      throw new FullException(
          String.format(
              Locale.ROOT,
              "has no room for %d more bytes of requests: its buffer is full, and files in %s hold"
                  + " %d of their limit of %d; compress the pushes, use more servers, or raise its"
                  + " --buffer-bytes",
              size,
              folder,
              fileBytes,
              maxFileBytes));
    }
    RequestBody body = new RequestBody.InFile(folder, size, () -> fileBytes -= size);
    fileBytes += size;
    return body;
  }

  private PagedFrame takeSpare(long capacity) {
    Deque<PagedFrame> sameCapacity = requireNonNull(spare.get(capacity));
    if (sameCapacity.size() == 1) {
      spare.remove(capacity);
    }
    spareBytes -= cost(capacity);
    return sameCapacity.pop();
  }
}
